"""Cuts the rows into stretches of time, and holds whole stretches out."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from ..._data.structure import Split
from ..._tables import Output
from ..._tables.scaling import fences_of
from ..whole import Grouping

# Fewer stretches would leave a descent too few to learn from, and more would be so short that a
# row's neighbours in time give its target away.
_MOST_STRETCHES = 25
#: With fewer stretches, a split would have too few to fit on, to validate on and to test on.
FEWEST_STRETCHES = 4
# A split tests on this share of the stretches at its end, and on the second share in its middle.
_TESTED_LAST, _TESTED_WITHIN = 0.16, 0.08
# Dates beyond a fence are wild, as placeholders and typing errors are, unless they are more than
# this share of the rows.
_MOST_WILD = 0.02


def _gaps_of(outputs: list[Output], place: int) -> list[int]:
    """The outputs that mark the rows without a time."""
    sources = outputs[place].sources
    return [p for p, o in enumerate(outputs) if o.sources == sources and o.kind == "indicator"]


def _groups_of(
    starts: np.ndarray, last: float, gaps: list[int], place: int, X: np.ndarray
) -> np.ndarray:
    times = X[:, place]
    dated = (starts[0] <= times) & (times <= last) & ~X[:, gaps].any(axis=1)
    return np.where(dated, starts.searchsorted(times, "right") - 1, -1)


def _is_dated(X: np.ndarray, outputs: list[Output], place: int) -> np.ndarray:
    """Marks the encoded rows that have a time, and not a wild one."""
    times, dated = X[:, place], ~X[:, _gaps_of(outputs, place)].any(axis=1)
    low, high = fences_of(np.unique(times[dated]))
    for wild in (times < low, times > high):
        if wild.mean() <= _MOST_WILD:
            dated &= ~wild
    return np.asarray(dated)


@dataclass(frozen=True)
class Stretches:
    """The number of each row's stretch, counted from the earliest; or −1 if it has no usable time.

    The stretches have about as many rows each. Rows that share a time share a stretch.
    """

    numbers: np.ndarray

    @classmethod
    def of(cls, X: np.ndarray, outputs: list[Output], place: int) -> "Stretches":
        """For encoded rows, whose time is the output at `place`."""
        dated, numbers = _is_dated(X, outputs, place), np.full(len(X), -1)
        times = X[dated, place]
        ranks = np.sort(times).searchsorted(times)
        numbers[dated] = np.unique(ranks * _MOST_STRETCHES // len(times), return_inverse=True)[1]
        return cls(numbers)

    @property
    def count(self) -> int:
        return int(self.numbers.max()) + 1

    def grouping(self, X: np.ndarray, outputs: list[Output], place: int) -> Grouping:
        """What gives any encoded row the number of its stretch. X has the numbered rows."""
        times = X[:, place]
        starts = [times[self.numbers == number].min() for number in range(self.count)]
        last = times[self.numbers >= 0].max()
        return partial(_groups_of, np.array(starts), last, _gaps_of(outputs, place), place)

    def splits(self, most: int) -> list[Split]:
        """Each tests on its last stretches and on a few holes. The next one ends before those."""
        splits: list[Split] = []
        n_last, end = max(1, round(_TESTED_LAST * self.count)), self.count
        n_within = round(_TESTED_WITHIN * self.count)
        while len(splits) < most and end - n_last - n_within >= FEWEST_STRETCHES - 1:
            cut = end - n_last
            within = np.arange(1, n_within + 1) * cut // (n_within + 1)
            tested = np.isin(self.numbers, np.r_[within, cut:end])
            splits.append((np.flatnonzero(~tested & (self.numbers < cut)), np.flatnonzero(tested)))
            end = cut
        return splits

    def holes(self, most: int) -> list[Split]:
        """Splits that test on as many stretches as those, but always train on the last ones."""
        early = (self.numbers > 0) & (self.numbers < (1 - _TESTED_LAST) * self.count)
        step = round(1 / (_TESTED_LAST + _TESTED_WITHIN))
        tests = (early & (self.numbers % step == k) for k in range(1, most + 1))
        return [(np.flatnonzero(~tested), np.flatnonzero(tested)) for tested in tests]
