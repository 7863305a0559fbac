"""How the encoder describes an output column, so that no other code has to guess from its name."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

#: These kinds of output are estimated from the few rows of a level or word, so fits differ in them.
ESTIMATED_KINDS = frozenset({"target", "count", "topic", "score"})
#: These kinds of output hold the value of their input column, on another scale.
VALUE_KINDS = frozenset({"number", "date", "duration"})


class Output(NamedTuple):
    """An output column. A coding gives only the suffix of its name, and no `sources`."""

    name: str
    #: One of `VALUE_KINDS` or `ESTIMATED_KINDS`, or else "indicator", "phase" or "length".
    kind: str
    #: For a value, the function that gives it back in the input's units. Times are in seconds.
    inverse: Callable[[np.ndarray], np.ndarray] | None = None
    #: The places of the input columns that it is made of. It is named after the first.
    sources: tuple[int, ...] = ()
