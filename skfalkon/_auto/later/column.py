"""Which column of a table is its time."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..._tables import TableEncoder, outputs_of, positions_of
from ..._tables.outputs import VALUE_KINDS
from ..importances import sensitivities
from .stretches import FEWEST_STRETCHES, Stretches

# A date is no time if it moves the predictions by less than this share of what all columns do.
_LEAST_IMPORTANCE = 0.002


def named_time(encoder: TableEncoder, X: np.ndarray, asked: Any) -> list[int]:
    """The places among the encoded columns X of the times that `time_feature` allows."""
    outputs, names = outputs_of(encoder), list(encoder.column_to_kind_)
    if asked is None:
        return []
    if asked == "auto":
        dates = [place for place, output in enumerate(outputs) if output.kind == "date"]
        return [p for p in dates if Stretches.of(X, outputs, p).count >= FEWEST_STRETCHES]
    known = {
        key: place for keys in (positions_of(encoder), names) for place, key in enumerate(keys)
    }
    if asked not in known and "sparse" in encoder.schema_:
        raise ValueError(f"In a sparse X, time_feature must be among {names[:-1]}, or None.")
    if asked not in known or isinstance(asked, bool):
        raise ValueError(
            f"time_feature={asked!r} is no column of X. Give a name such as {names[0]!r}, a "
            f"position below {len(names)}, 'auto' or None."
        )
    name, source = names[known[asked]], (known[asked],)
    places = [p for p, o in enumerate(outputs) if o.sources == source and o.kind in VALUE_KINDS]
    if not places:
        raise ValueError(
            f"time_feature is the column {name!r}, which was read as a "
            f"{encoder.column_to_kind_[name]} and has no order. Give it dates or numbers that "
            "vary, and leave it out of categorical_features; or pass time_feature=None."
        )
    if (count := Stretches.of(X, outputs, places[0]).count) < FEWEST_STRETCHES:
        raise ValueError(
            f"time_feature is the column {name!r}, whose rows fall into only {count} stretches of "
            f"time, but holding some out takes {FEWEST_STRETCHES}. Give finer times, or pass "
            "time_feature=None."
        )
    return places


def time_output(
    encoder: TableEncoder,
    places: list[int],
    predict: Callable[[np.ndarray], np.ndarray],
    X: np.ndarray,
) -> int | None:
    """Of the dates at these places, that on which the predictions for X depend most, if any."""
    sources = [output.sources for output in outputs_of(encoder)]
    made_of = [[each == sources[place] for each in sources] for place in places]
    *shares, of_all = sensitivities(predict, X, np.array([*made_of, [True] * len(sources)]))
    return places[np.argmax(shares)] if max(shares) > _LEAST_IMPORTANCE * of_all else None
