"""Applies a function to every array in a nest of tuples, such as an operator's results."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from torch import Tensor

Record = TypeVar("Record")


def map_arrays(function: Callable[..., Any], record: Record, *others: Record) -> Record:
    """A record like the first, with `function` of the arrays that stand in each place."""
    result: Any = record
    if isinstance(record, Tensor | np.ndarray | np.generic):
        result = function(record, *others)
    elif isinstance(record, tuple):
        places = zip(record, *others, strict=True)  # type: ignore[call-overload]
        result = getattr(record, "_make", tuple)(map_arrays(function, *each) for each in places)
    return result  # type: ignore[no-any-return]
