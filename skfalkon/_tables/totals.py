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
_FEWEST_TERMS = 5
# The totals are the last row, or come before one more such as the means, or are the first.
_PLACES = -1, -2, 0


def _adds_up(values: np.ndarray, row: int) -> bool:
    """Whether this row has the sum of all before it, or if it is the first, of all after it."""
    total, terms = float(values[row]), values[:row] if row else values[1:]
    for some in (terms[:100], terms):
        if not _LEAST_TIMES * float(np.fmax.reduce(np.abs(some))) <= abs(total) < np.inf:
            return False
    # With many rows, a loose tolerance would let any wild cell pass.
    tolerance = abs(total) * max(_ROUNDING / len(terms) ** 0.5, 1e-6)
    if not np.any(terms % 1 > 0):
        tolerance = max(tolerance, min(len(terms) ** 0.5, 10 * _ROUNDING * abs(total)))
    close = abs(np.nansum(terms, dtype=np.float64) - total) <= tolerance
    return bool(close and np.count_nonzero(terms) >= _FEWEST_TERMS)


def _with_footer(row: int, n_rows: int) -> list[int]:
    return list(range(n_rows + row, n_rows)) if row else [0]


def totals_among_targets(y: np.ndarray) -> list[int]:
    """The row in which a numeric target is the sum of the others, with any that follows it."""
    if not y.ndim or len(y) <= _FEWEST_TERMS or y.dtype.kind not in "fiu":
        return []
    found = (row for row in _PLACES if any(_adds_up(c, row) for c in y.reshape(len(y), -1).T))
    return next((_with_footer(row, len(y)) for row in found), [])


def _cell(column: Column, row: int) -> Any:
    return column.values[row if column.codes is None else column.codes[row]]


def totals_in_table(X: Any) -> list[int]:
    """The row that alone says "Total" and has a sum or is mostly blank, or that is mostly sums."""
    if sp.issparse(X):
        return []
    with warnings.catch_warnings():  # The encoder will say what is odd about the cells.
        warnings.simplefilter("ignore", UserWarning)
        columns, n_rows, _ = read_table(X)
    for row in _PLACES if n_rows > _FEWEST_TERMS else ():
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
            return _with_footer(row, n_rows)
    return []


def weights_without(rows: list[int], weights: Any, n_rows: int) -> Any:
    """The weights, with zero for any rows of totals. The user is told, unless they had zero."""
    if not rows:
        return weights
    weights = np.ones(n_rows) if weights is None else np.array(weights, dtype=np.float64)
    if weights[rows].any():
        which = (
            "last two rows hold" if len(rows) > 1 else f"{'last' if rows[0] else 'first'} row holds"
        )
        warnings.warn(
            f"The {which} the totals of the others, which were fitted alone. Drop the totals "
            "before you score the model on this table.",
            stacklevel=4,
        )
    weights[rows] = 0
    return weights
