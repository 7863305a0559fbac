"""The kinds of column. A new kind is a subclass of `Coding` in a file here, listed in `KINDS`."""

from typing import Any

from ..columns import Column
from .base import CHOOSE_AGAIN, Coding, Constant, Entry, Fitted, LazyTarget
from .category import Category
from .date import Date
from .duration import Duration
from .number import Number
from .quantity import Quantity
from .sparse import SparseMatrix
from .text import Text

#: A column is offered to these in turn. The last one takes any column.
KINDS: tuple[type[Coding], ...] = SparseMatrix, Date, Duration, Number, Text, Category
_BY_NAME = {coding.kind: coding for coding in KINDS} | {Constant.kind: Constant}


def fit_column(column: Column, entry: Entry | None, target: LazyTarget) -> Fitted:
    """Fit a column as its `entry` in a schema says, or else as the first kind that takes it."""
    if entry is not None:
        was_constant = entry["kind"] == Constant.kind
        if was_constant and not isinstance(fit_column(column, None, target).coding, Constant):
            column.warn(f"varies, but is dropped, as it was constant before. {CHOOSE_AGAIN}")
        return _BY_NAME[entry["kind"]].refit(column, entry, target)
    if column.is_text:
        return Text.refit(column, None, target)
    return next(fitted for kind in KINDS if (fitted := kind.take(column, target)))


def coding_from(state: dict[str, Any]) -> Coding:
    return _BY_NAME[state["kind"]].from_state(state)
