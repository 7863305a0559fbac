"""Decides what kind a column is, reads it as that kind, and says what looks wrong with it."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from .cells import Reading, Style, examples
from .columns import Column
from .dates import read_dates, resembles_date
from .durations import read_durations
from .levels import MISSING, folded
from .numbers import read_numbers

# In the order in which they are offered a column of text.
_READERS: dict[str, Callable[[Column, Style | None], Reading]] = {
    "date": read_dates,
    "duration": read_durations,
    "number": read_numbers,
}
# A reader that fails on most of this many cells is not given the rest.
_PROBE = 64
# Fewer distinct values than this are well served as categories, so doubtful ones stay that.
_MANY_VALUES = 10
# With the first share of its distinct cells readable, a column is of that kind. With the second
# it is a category, and gets a warning.
_LEAST_READABLE, _LEAST_MIXED = 0.8, 0.4
# Text is an identifier if this share of at least so many values is distinct.
_IDENTIFIER_SHARE, _IDENTIFIER_ROWS = 0.95, 20
_SENTENCE_WORDS = 7
_IDENTIFIER_NAME = re.compile(r"(?i:(.*[\W_])?id|index|unnamed: 0)|.*[a-z]I[dD]")


class Decision(NamedTuple):
    """A column's kind. Unless that is "category", `reading` has its numbers."""

    kind: str
    reading: Reading | None = None


def is_readable(n_read: int, n_unreadable: int) -> bool:
    """Whether a column with these counts of distinct cells is of a reader's kind."""
    if not n_unreadable:
        return n_read > 0
    return n_read >= _MANY_VALUES and n_read >= _LEAST_READABLE * (n_read + n_unreadable)


def _n_read(reading: Reading) -> int:
    return int(np.count_nonzero(~np.isnan(reading.numbers)))


def _probe(column: Column) -> Column:
    return Column(column.name, column.values[:: max(1, len(column.values) // _PROBE)])


def _are_bare_numbers(column: Column) -> bool:
    reading = read_numbers(column)
    return "unit" not in reading.style and _n_read(reading) > len(reading.unreadable)


def _are_codes(column: Column, reading: Reading) -> bool:
    """Whether cells that can be read as numbers are rather labels, as "01" and "2A" are."""
    if reading.style.get("unit", "%") != "%":
        return _n_read(reading) < _MANY_VALUES
    read = column.values[~np.isnan(reading.numbers)]
    texts = [cell.strip() for cell in read if isinstance(cell, str)]
    return all(map(str.isdigit, texts)) and any(len(t) > 1 and t[0] == "0" for t in texts)


def decide(column: Column) -> Decision:
    """The kind that the column's type and cells say, in silence."""
    if column.declared:
        return Decision("category")
    if column.values.dtype.kind != "O":
        kind = {"M": "date", "m": "duration"}.get(column.values.dtype.kind, "number")
        return Decision(kind, _READERS[kind](column, None))
    for kind, reader in _READERS.items():
        trial = reader(_probe(column), None)
        if _n_read(trial) < len(trial.unreadable):
            continue
        reading = reader(column, None)
        if not is_readable(_n_read(reading), len(reading.unreadable)):
            continue
        if kind == "date" and _are_bare_numbers(_probe(column)):
            continue  # Whether numbers such as 20210304 are dates is for `are_compact_dates`.
        if kind == "number" and _are_codes(column, reading):
            break
        return Decision(kind, reading)
    return Decision("category")


def are_compact_dates(distinct: np.ndarray) -> bool:
    """Whether these sorted numbers are all dates like 20210304, and too many for chance."""
    if len(distinct) < _MANY_VALUES or distinct[0] < 1900_01_01 or distinct[-1] > 2100_12_31:
        return False
    column = Column("", distinct)
    return not (read_dates(_probe(column)).unreadable or read_dates(column).unreadable)


def reported(column: Column, kind: str, reading: Reading) -> np.ndarray:
    """The number of each row, after a warning about all that was doubtful or unreadable."""
    for doubt in reading.doubts:
        column.warn(doubt)
    if len(reading.unreadable):
        column.warn(
            f"is a column of {kind}s, but {examples(reading.unreadable)} cannot be read as one "
            "of them, and counts as missing. Correct such cells, or make the column categorical."
        )
    return column.by_row(reading.numbers)


def read_as(column: Column, kind: str, style: Style | None) -> tuple[np.ndarray, Style]:
    """The number of each row, whatever type the column has now, and the style they were in."""
    if kind != "number" and column.values.dtype.kind in "biuf":
        column = column.distinct()
    reading = _READERS[kind](column, style)
    return reported(column, kind, reading), reading.style


def check_separator(columns: Sequence[Column]) -> None:
    """Warn of a file that was not split into its columns."""
    if len(columns) == 1 and (found := re.search(r"([;\t|,]).+\1", columns[0].name)):
        columns[0].warn(
            f"is the only one, and seems to be several. Read the file with sep={found[1]!r}."
        )


def check_numbers(column: Column, distinct: np.ndarray, n_rows: int) -> None:
    """Warn of integers that are probably codes. Of small ones, only the name can tell."""
    too_long = column.values.dtype.kind in "iu" and np.abs(distinct).max() > 2**53
    if too_long and len(np.unique(column.values)) > len(distinct):
        column.warn(
            "has integers with so many digits that some were rounded to the same number. Name "
            "it in categorical_features if they are codes, or subtract their minimum."
        )
    unique = len(distinct) == n_rows >= _IDENTIFIER_ROWS
    if unique and _IDENTIFIER_NAME.fullmatch(column.name) and not (distinct % 1).any():
        column.warn(
            "looks like an identifier, by its name and as every row has another integer. It was "
            "read as a number. Drop it, unless its order means something."
        )


def check_levels(column: Column, levels: Sequence[str], counts: np.ndarray) -> bool:
    """Warn of a category that is probably something else, and say whether it did."""
    n_values = int(counts.sum() - (counts[0] if levels[0] == MISSING else 0))
    levels = levels[1:] if levels[0] == MISSING else levels
    problem = (
        _spelling_problem(levels)
        or _date_problem(column, levels)
        or _content_problem(column, levels, n_values)
    )
    if problem:
        column.warn(problem)
    return bool(problem)


def _spelling_problem(levels: Sequence[str]) -> str | None:
    if len(levels) > 5 * _MANY_VALUES:  # Among many levels, a few twins cost next to nothing.
        return None
    # Short codes, such as "a" and "A", often differ on purpose.
    keys = [folded(level) if len(level.strip()) > 2 else level.strip() for level in levels]
    counts = Counter(keys)
    if not (
        twins := [(key, level) for key, level in zip(keys, levels, strict=True) if counts[key] > 1]
    ):
        return None
    shown = examples([level for _, level in sorted(twins)])
    return (
        f"has levels that differ only in case, spaces or a stop: {shown}. They were kept apart. "
        "If they are the same, spell them alike first."
    )


def _date_problem(column: Column, levels: Sequence[str]) -> str | None:
    sample = levels[:: max(1, len(levels) // _PROBE)]
    if column.declared or len(levels) <= _MANY_VALUES or not all(map(resembles_date, sample)):
        return None
    return (
        f"holds dates as text, such as {examples(sample)}, but was read as a category. Convert "
        "it first, with pandas.to_datetime(..., format=...)."
    )


def _content_problem(column: Column, levels: Sequence[str], n_values: int) -> str | None:
    if len(levels) < _IDENTIFIER_ROWS:
        return None
    probe = _probe(Column(column.name, np.array(levels, dtype=object)))
    sample = probe.values
    words = np.mean([len(level.split()) for level in sample])
    if words >= _SENTENCE_WORDS and 2 * len(levels) > n_values:
        return (
            "looks like free text, which says little as a category. Drop it, or give it to a "
            "text encoder such as TfidfVectorizer, in a ColumnTransformer."
        )
    for kind, reader in () if column.declared else _READERS.items():
        trial = reader(probe, None)
        mixed = len(trial.unreadable) and _n_read(trial) >= _LEAST_MIXED * len(sample)
        if mixed and not (kind == "number" and _are_codes(probe, trial)):
            return (
                f"mixes {kind}s with other text, such as {examples(trial.unreadable)}, so it was "
                f"read as a category. If it holds {kind}s, write them all in one way and one "
                "unit; if not, give it a categorical type."
            )
    if len(levels) >= _IDENTIFIER_SHARE * n_values:
        return (
            f"looks like an identifier: its {n_values} values have {len(levels)} levels, such as "
            f"{examples(levels)}, so it says nothing of new rows. Drop it, or if it holds numbers "
            "or dates, convert it to those first."
        )
    return None
