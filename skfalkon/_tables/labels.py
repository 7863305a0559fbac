"""Reads y with the readers of X's cells, so that the encoder and every model agree on it."""

import re
from typing import Any

import numpy as np
import pandas as pd

from .columns import Column, column_of
from .reading.cells import Reading, Style, examples
from .reading.dates import read_dates
from .reading.durations import read_durations
from .reading.levels import LevelIndex, level_of, merged_spellings
from .reading.numbers import read_numbers

# Other words for a gap, such as "none" and "unknown", are often classes.
_NO_LABEL = frozenset(["", "?", "nan", "NaN", "NaT", "<NA>", "#N/A"])
_READERS = read_numbers, read_durations, read_dates
#: For each column of y that was not plain numbers at fit, the place of its reader and its style.
TargetStyles = dict[int, tuple[int, Style]]


def _missing(name: str, cells: Any) -> ValueError:
    return ValueError(
        f"Input {name} contains NaN or another missing value, in {len(cells)} rows: "
        f"{examples(cells)}. Drop those rows, or fill them in."
    )


def _best_reading(column: Column, known: tuple[int, Style] | None = None) -> tuple[int, Reading]:
    """The cells as numbers, or as the seconds of durations or dates, and the reader's place."""
    if (place := {"m": 1, "M": 2}.get(column.values.dtype.kind)) is not None:
        return place, _READERS[place](column, None)
    if known is not None:
        return known[0], _READERS[known[0]](column, known[1])
    readings = []
    for reader in _READERS:
        readings.append(reader(column, None))
        if not len(readings[-1].unreadable):
            break
    return max(enumerate(readings), key=lambda pair: pair[1].n_read)


def holds_amounts(column: Column, most_classes: int) -> bool:
    """Whether text is a regressor's target: many different numbers, or some with fractions."""
    reading = _best_reading(column)[1]
    if len(reading.unreadable) or any(re.match(r"0\d+$", str(cell)) for cell in column.values):
        return False
    return reading.n_read > most_classes or (
        reading.n_read > 2 and np.nanmax(reading.numbers % 1) > 0
    )


def target_numbers(y: np.ndarray, name: str, styles: TargetStyles | None = None) -> np.ndarray:
    """Targets that are text, objects or times as float64. It follows and fills `styles`."""
    results, styles = [], {} if styles is None else styles
    for k, cells in enumerate(y.reshape(len(y), -1).T):
        reader, reading = _best_reading(column := column_of(name, cells), styles.get(k))
        styles.setdefault(k, (reader, reading.style))
        if len(reading.unreadable) > reading.n_read:
            raise ValueError(
                f"{name} holds text, such as {examples(reading.unreadable)}. For class labels, use "
                "the classifier: AutoFalkonClassifier on a raw table, or else FalkonClassifier."
            )
        if len(reading.unreadable):
            raise ValueError(
                f"{name} holds numbers, but {examples(reading.unreadable)} cannot be read as one. "
                "Correct such cells, or drop their rows."
            )
        if (gaps := np.isnan(numbers := column.by_row(reading.numbers))).any():
            raise _missing(name, cells[gaps])
        for doubt in reading.doubts:
            column.warn(doubt)
        results.append(numbers)
    return np.stack(results, axis=1, dtype=np.float64).reshape(y.shape)


def class_labels(y: np.ndarray, name: str) -> np.ndarray:
    """The labels, with one spelling for each class. It refuses missing ones."""
    if y.dtype.kind not in "OUmM":
        return y
    if (gaps := pd.isna(y)).any():
        raise _missing(name, y[gaps])
    if y.ndim > 1 or not isinstance(y[0], str):
        return y
    codes, labels = pd.factorize(y)
    if not all(isinstance(label, str) for label in labels):
        y = np.array(list(map(level_of, labels)), dtype=object)[codes]
        codes, labels = pd.factorize(y)
    gaps = np.array([label.strip() in _NO_LABEL for label in labels])
    # Among signs such as "!", a question mark is a class.
    if gaps.any() and not any(len(t) == 1 and not t.isalnum() for t in labels[~gaps]):
        raise _missing(name, y[gaps[codes]])
    if not (merged := merged_spellings(dict(zip(labels, np.bincount(codes), strict=True)))):
        return y
    return np.array([merged.get(label, label) for label in labels], dtype=y.dtype)[codes]


def class_places(classes: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Each label's place among the classes, however it is spelled. It is -1 for a new one."""
    codes, labels = pd.factorize(y)
    index = LevelIndex(list(map(level_of, classes)))
    return np.array([max(index.place_of(level_of(label)), -1) for label in labels])[codes]
