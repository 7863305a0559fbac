"""Gives the cells of a raw table as numbers to the search for copies."""

import warnings
import zlib
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from .._data.copies import find_copies, firsts_of
from .._data.duplicates import first_equal_row
from .columns import Column, Table, as_frame, read_table
from .reading.levels import NUMBER, level_of

# Longer cells than this are usually free text, which recurs only as a copy.
_LONGEST_LEVEL = 25


def _holds_levels(column: Column) -> bool:
    """Whether it has text that is as short as a category's levels, and not whole sentences."""
    lengths = [len(str(cell)) for cell in column.values[:100]]
    return _holds_text(column) and bool(np.median(lengths) <= _LONGEST_LEVEL)


def _holds_text(column: Column) -> bool:
    numbers = "floating", "mixed-integer-float", "integer"
    return (
        column.values.dtype.kind == "O" and pd.api.types.infer_dtype(column.values) not in numbers
    )


def _plain(text: str) -> str:
    """Texts that differ only in case or spaces are encoded alike, so they are copies too."""
    return " ".join(text.casefold().split())


def _as_numbers(column: Column, random: np.random.Generator) -> np.ndarray:
    """A number for each of the column's `values`. Text gets a random one, and a gap NaN."""
    values = column.values
    if _holds_text(column):
        texts = [_plain(str(cell)) for cell in values]
        codes = pd.factorize(np.array(texts, dtype=object))[0]
        return random.standard_normal(len(values))[codes]
    if values.dtype.kind in "mM":
        return np.where(np.isnat(values), np.nan, values.view(np.int64))
    if values.dtype.kind == "O":
        return np.where(pd.isna(values), np.nan, values).astype(np.float64)
    return values


def _as_targets(y: Any) -> np.ndarray:
    return np.asarray(y.toarray() if sp.issparse(y) else y)


def copies_in_table(table: Table, y: Any) -> np.ndarray | None:
    """`find_copies` for a table that has been read."""
    if sp.issparse(matrix := table.columns[-1].values):
        return copies_in(matrix, y)
    random = np.random.default_rng(0)
    columns = [(_as_numbers(column, random), column.codes) for column in table.columns]

    def read(rows: slice | np.ndarray) -> np.ndarray:
        cells = [numbers[rows if codes is None else codes[rows]] for numbers, codes in columns]
        return np.array(cells, np.float64).T

    are_levels = np.array([_holds_levels(column) for column in table.columns])
    return find_copies(read, table.n_rows, _as_targets(y), are_levels)


def first_equal_cells(X: Any) -> np.ndarray:
    """For each row of a raw table, the position of the first that has the same cells."""
    if sp.issparse(X):
        return first_equal_row(sp.csr_array(X))
    firsts = np.zeros((table := read_table(X)).n_rows, np.int64)
    for column in table.columns:
        codes = column.by_row(pd.factorize(column.values, use_na_sentinel=False)[0])
        firsts = pd.factorize(firsts * (codes.max() + 1) + codes)[0]
    return firsts_of(firsts)


def _as_floats(column: Column) -> tuple[np.ndarray, np.ndarray]:
    """A float for each of `values`, whatever type a part has them in; and which stand for words."""
    values = column.values
    if values.dtype.kind in "mM":
        values = (values - np.zeros((), values.dtype)) / np.timedelta64(1, "s")
    if values.dtype.kind != "O":
        return values.astype(np.float64), np.zeros(len(values), bool)
    texts = [_plain(level_of(cell)) for cell in values]
    words = np.array([bool(text) and not NUMBER.fullmatch(text) for text in texts])
    numbers = (
        zlib.crc32(text.encode(errors="replace")) if is_word else float(text or "nan")
        for text, is_word in zip(texts, words, strict=True)
    )
    return np.fromiter(numbers, np.float64), words


def hashed_rows(X: Any) -> tuple[np.ndarray, np.ndarray]:
    """For each row of a raw table, a hash of all its cells, and one of those that are words.

    They are the same in any process, and for cells that differ only in type, case or spaces.
    """
    of_cells, of_words = np.zeros((2, (table := read_table(X)).n_rows), np.uint64)
    for place, column in enumerate(table.columns):
        numbers, words = _as_floats(column)
        hashes = pd.util.hash_array(numbers.view(np.uint64) + np.uint64(place + 1))
        hashes[np.isnan(numbers)] = 0
        of_cells += column.by_row(hashes)
        if words.any():
            of_words += column.by_row(hashes * words)
    return of_cells, of_words


def copies_in(X: Any, y: Any) -> np.ndarray | None:
    """`find_copies` for whatever a pipeline may take: a matrix, a frame, or a list of anything."""
    if sp.issparse(X):
        return find_copies(sp.csr_array(X).__getitem__, X.shape[0], _as_targets(y))
    if isinstance(X, list | tuple) and isinstance(X[0], str):
        X = np.array(X, dtype=object)  # NumPy would pad every text to the longest.
    with warnings.catch_warnings():  # What the cells mean is for the estimator to say.
        warnings.simplefilter("ignore", UserWarning)
        try:
            if isinstance(X, pd.DataFrame):  # A pipeline may take a frame that repeats a name.
                X = X.set_axis(range(X.shape[1]), axis=1)
            elif not hasattr(as_frame(X), "columns"):
                X = np.asarray(X).reshape(len(X), -1)
            if isinstance(X, np.ndarray) and X.dtype.kind in "biuf" and X.size:
                return find_copies(X.__getitem__, len(X), _as_targets(y))
            table = read_table(X)
        except ValueError:  # Rows of several lengths, or complex numbers, make no table.
            return None
    return copies_in_table(table, y)
