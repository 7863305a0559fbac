"""The first pass over a table's parts: its numbers' means and spreads, and its levels' counts."""

from collections.abc import Callable
from functools import partial
from typing import Any

import pandas as pd

from ..encoder import TableEncoder
from ..layout import Layout
from ..targets import target_suffixes

#: Takes a function of one part and a function that merges two results, and gives that of all parts.
Reduce = Callable[[Callable[[Any], Any], Callable[[Any, Any], Any]], Any]
# The columns' levels share this many estimates of a target, and their pairs as many again. Each is
# held once for every fold. Levels that are too rare to get one count as unseen.
_MOST_ESTIMATES = 2**20
_FEWEST_LEVELS = 1000


def most_levels(encoder: TableEncoder, n_columns: int) -> int:
    """For each of so many columns or pairs."""
    n_targets = len(target_suffixes(encoder.schema_["targets"]))
    return max(_FEWEST_LEVELS, _MOST_ESTIMATES // max(1, n_columns * n_targets))


def _commonest(counts: pd.Series, most: int) -> pd.Series:
    return counts.nlargest(most) if len(counts) > most else counts


def _census(encoder: TableEncoder, most: int, X: Any) -> list[pd.Series]:
    pairs = zip(encoder._layout.codings, encoder._later_columns(X)[0], strict=True)
    return [_commonest(coding.census(column), most) for coding, column in pairs]


def _added(most: int, first: list[pd.Series], second: list[pd.Series]) -> list[pd.Series]:
    return [_commonest(a.add(b, fill_value=0), most) for a, b in zip(first, second, strict=True)]


def recount(encoder: TableEncoder, reduce: Reduce) -> None:
    """Give the encoder the scales and levels of all parts, which are frames or arrays.

    Its target encodings are lost, until a `Crossing` gives it new ones.
    """
    layout = encoder._layout
    most = most_levels(encoder, sum(coding.levelled is not None for coding in layout.codings))
    totals = reduce(partial(_census, encoder, most), partial(_added, most))
    codings = [each.recounted(total) for each, total in zip(layout.codings, totals, strict=True)]
    suffixes = target_suffixes(encoder.schema_["targets"])
    encoder._layout = Layout(codings, layout.pairs, suffixes, layout.score)
