"""Writes the columns' outputs into one dense array, a block of rows at a time."""

from collections.abc import Sequence

import numpy as np

from .codings import PERIODS, CategoryCoding, Coding, NumberCoding
from .columns import Column
from .pairs import PairCoding
from .scaling import Scaling

# A block has about this many outputs, so that it stays in the cache while columns fill it.
_BLOCK_VALUES = 2**17


class Layout:
    """Where each coding's outputs go. All the numbers are scaled together, as one matrix."""

    def __init__(
        self, codings: Sequence[Coding], target_names: list[str], pairs: Sequence[PairCoding]
    ) -> None:
        self.codings, self.pairs = codings, pairs
        widths = [len(coding.suffixes(target_names)) for coding in codings]
        *starts, self.width = np.cumsum([0, *widths, *[len(target_names)] * len(pairs)]).tolist()
        self.starts, self.pair_starts = starts[: len(codings)], starts[len(codings) :]
        numbers = {i: c for i, c in enumerate(codings) if isinstance(c, NumberCoding)}
        self._numbers = list(numbers)
        self._scaling = Scaling(*np.array([c.scaling for c in numbers.values()]).T.copy())
        # Pairs of a place among the numbers and one among the outputs.
        values, indicators, self._phases = [], [], []
        for place, (i, coding) in enumerate(numbers.items()):
            start = self.starts[i]
            values += [(place, start)] * coding.has_value
            indicators += [(place, start + coding.has_value)] * coding.has_indicator
            start += coding.has_value + coding.has_indicator
            self._phases += [
                (place, start + 2 * k, PERIODS[p]) for k, p in enumerate(coding.phases)
            ]
        self._values, self._indicators = (
            [_compact(places) for places in zip(*pairs, strict=True)]
            for pairs in (values, indicators)
        )
        self._categories = [
            (i, c, np.eye(c.n_indicators + 1, c.n_indicators))
            for i, c in enumerate(codings)
            if isinstance(c, CategoryCoding)
        ]

    def write(
        self, columns: Sequence[Column], read: Sequence[np.ndarray], n_rows: int
    ) -> np.ndarray:
        """The outputs, from what each coding has `read` in its column."""
        out = np.empty((n_rows, self.width))
        infinite: set[int] = set()
        size = max(512, _BLOCK_VALUES // max(1, self.width))
        for first in range(0, n_rows, size):
            rows = slice(first, first + size)
            block = out[rows]
            if self._numbers:
                numbers = np.array([read[i][rows] for i in self._numbers], dtype=np.float64).T
                infinite.update(self._write_numbers(numbers, block))
            for i, coding, indicators in self._categories:
                levels, start = read[i][rows], self.starts[i]
                stop = start + coding.n_indicators
                # As an unsigned number, the -1 of an unseen level is clipped to the row of zeros.
                block[:, start:stop] = indicators.take(levels.view(np.uint32), axis=0, mode="clip")
                if width := coding.table.shape[1]:
                    block[:, stop : stop + width] = coding.table.take(levels, axis=0)
        for start, pair in zip(self.pair_starts, self.pairs, strict=True):
            out[:, start : start + pair.table.shape[1]] = pair(read)
        for place in sorted(infinite):
            columns[self._numbers[place]].warn(
                "has infinite values, which count as missing. Replace them with NaN, or with a "
                "large number if that is what they mean."
            )
        return out

    def _write_numbers(self, numbers: np.ndarray, block: np.ndarray) -> list[int]:
        """Returns the places of those that had an infinity."""
        present, infinite = np.isfinite(numbers), []
        if not present.all():
            infinite = np.flatnonzero(np.isinf(numbers).any(axis=0)).tolist()
            numbers = np.where(present, numbers, self._scaling.median)
        if self._values:
            block[:, self._values[1]] = self._scaling(numbers)[:, self._values[0]]
        if self._indicators:
            block[:, self._indicators[1]] = ~present[:, self._indicators[0]]
        for place, start, period in self._phases:
            angle = numbers[:, place] % period * (2 * np.pi / period)
            block[:, start] = np.sin(angle) * present[:, place]
            block[:, start + 1] = np.cos(angle) * present[:, place]
        return infinite


def _compact(places: Sequence[int]) -> slice | np.ndarray:
    """Increasing places as an index. A slice is much the faster."""
    if places[-1] - places[0] == len(places) - 1:
        return slice(places[0], places[-1] + 1)
    return np.array(places)
