"""Finds a spreadsheet's row of totals, at the end of a table or at its start."""

import re
import warnings
from typing import Any

import numpy as np
import scipy.sparse as sp

from .columns import Column, read_table
from .reading.cells import is_missing
from .reading.numbers import read_numbers

_WORD = re.compile(r"\W*(grand )?(total[es]?|totaal|sum|summe|gesamt|итого|合计|合計)\W*", re.I)
# A total is at least this many times any of its terms, which the last of 1, 2, 4, 8 is not.
_LEAST_TIMES = 3
# The terms may have been rounded after they were added up, so a sum may be off by this share.
_ROUNDING = 1e-3
_FEWEST_ROWS = 6


def _adds_up(values: np.ndarray, row: int) -> bool:
    """Whether this row, which is 0 or -1, has the sum of the others."""
    total, terms = float(values[row]), values[:-1] if row else values[1:]
    if not np.isfinite(total):
        return False
    for some in (terms[:100], terms):
        if (
            not abs(total) >= _LEAST_TIMES * float(np.fmax.reduce(np.abs(some), initial=0))
            or not total
        ):
            return False
    # With many rows, a loose tolerance would let any wild cell pass.
    tolerance = abs(total) * max(_ROUNDING / len(terms) ** 0.5, 1e-6)
    return bool(abs(np.nansum(terms, dtype=np.float64) - total) <= tolerance)


def total_among_targets(y: np.ndarray) -> int | None:
    """The row whose numeric targets are the sums of all others, if there is one."""
    if not y.ndim or len(y) < _FEWEST_ROWS or y.dtype.kind not in "fiu":
        return None
    columns = y.reshape(len(y), -1).T
    return next((row % len(y) for row in (-1, 0) if all(_adds_up(c, row) for c in columns)), None)


def _cell(column: Column, row: int) -> Any:
    return column.values[row if column.codes is None else column.codes[row]]


def total_row(X: Any) -> int | None:
    """The row that alone says "Total" and has a sum or is mostly blank, or that is mostly sums."""
    if sp.issparse(X):
        return None
    with warnings.catch_warnings():  # The encoder will say what is odd about the cells.
        warnings.simplefilter("ignore", UserWarning)
        columns, n_rows, _ = read_table(X)
    for row in (-1, 0) if n_rows >= _FEWEST_ROWS else ():
        cells = [_cell(column, row) for column in columns]
        named = any(
            isinstance(cell, str)
            and _WORD.fullmatch(cell)
            and np.sum(c.by_row(c.values == cell)) == 1
            for c, cell in zip(columns, cells, strict=True)
        )
        filled = [c for c, cell in zip(columns, cells, strict=True) if not is_missing(cell)]
        blank = 2 * len(filled) <= len(columns)
        numbers = (c for c in filled if named or c.values.dtype.kind in "fiu")
        sums = [_adds_up(c.by_row(read_numbers(c).numbers), row) for c in numbers]
        if (named and (blank or any(sums))) or (
            2 * sum(sums) > len(sums) and sum(sums) + blank > 1
        ):
            return row % n_rows
    return None


def weights_without(row: int, weights: np.ndarray | None, n_rows: int) -> np.ndarray:
    """The weights, with zero for the row of totals. The user is told, unless it was zero."""
    weights = np.ones(n_rows) if weights is None else np.array(weights, dtype=np.float64)
    if weights[row]:
        warnings.warn(
            f"The {'last' if row else 'first'} row holds the totals of the others, so it was left "
            "out. Drop it before you score the model on this table.",
            stacklevel=4,
        )
    weights[row] = 0
    return weights
