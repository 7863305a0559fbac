"""Places and names the columns' outputs, and writes them into one dense array."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from .columns import Column
from .kinds.base import Coding, Placed, Writer
from .linear import LinearScore
from .outputs import Output
from .pairs import PairCoding

# A block has about this many outputs, so that it stays in the cache while the columns fill it.
_BLOCK_VALUES = 2**17
# With fewer rows than this in a block, the calls for each column would take most of the time.
_FEWEST_BLOCK_ROWS = 512


class Layout:
    """The outputs of each column in turn, and after them those of pairs, and the table's score."""

    def __init__(
        self,
        codings: Sequence[Coding],
        pairs: Sequence[PairCoding],
        target_suffixes: list[str],
        score: LinearScore | None = None,
    ) -> None:
        self.codings, self.pairs, self.score = codings, pairs, score
        self._outputs: list[Output] = []
        by_writer: dict[type[Writer], list[Placed]] = {}
        for source, coding in enumerate(codings):
            places = self._add(coding.outputs(target_suffixes), source)
            by_writer.setdefault(coding.writer, []).append(Placed(coding, source, places))
        self._writers = [writer(columns) for writer, columns in by_writer.items()]
        of_a_pair = [Output(suffix, "target") for suffix in target_suffixes]
        self._pairs = [(pair, self._add(of_a_pair, pair.first, pair.second)) for pair in pairs]
        if score is not None:  # It is listed under the first text, though all columns make it.
            text = next(j for j, coding in enumerate(codings) if coding.kind == "text")
            self._add([Output(f"_linear{suffix}", "score") for suffix in target_suffixes], text)

    def _add(self, outputs: list[Output], *sources: int) -> slice:
        self._outputs += [output._replace(sources=sources) for output in outputs]
        return slice(len(self._outputs) - len(outputs), len(self._outputs))

    def outputs(self, names: Sequence[str], reserved: Collection[str]) -> list[Output]:
        """The outputs, named after the inputs. One with a suffix avoids the `reserved` names."""
        named: dict[str, Output] = {}
        for output in self._outputs:
            name = "_and_".join(names[source] for source in output.sources) + output.name
            while name in named or (output.name and name in reserved):
                name += "_"
            named[name] = output._replace(name=name)
        return list(named.values())

    def write(self, columns: Sequence[Column], read: Sequence[Any], n_rows: int) -> np.ndarray:
        """The outputs, from what each coding has `read` in its column."""
        out = np.empty((n_rows, len(self._outputs)))
        problems: set[tuple[int, str]] = set()
        size = max(_FEWEST_BLOCK_ROWS, _BLOCK_VALUES // max(1, out.shape[1]))
        for first in range(0, n_rows, size):
            rows = slice(first, first + size)
            for writer in self._writers:
                problems.update(writer(read, rows, out[rows]))
        for pair, places in self._pairs:
            out[:, places] = pair(read)
        if self.score is not None:
            out[:, -len(self.score.intercept) :] = self.score(self.codings, read)
        for source, problem in sorted(problems):
            columns[source].warn(problem)
        return out

    def cross_fitted(
        self,
        columns: Sequence[Column],
        read: Sequence[Any],
        crossed: Sequence[np.ndarray],
        rows: slice,
    ) -> np.ndarray:
        """The outputs of some training rows. The slice must not reach beyond them."""
        n_rows = len(range(rows.stop)[rows])
        out = self.write(columns, [each[rows] for each in read], n_rows)
        self._cross_fit(out, [each[rows] for each in crossed])
        return out

    @property
    def flags(self) -> np.ndarray:
        """Marks the outputs that are only ever 0 or 1."""
        return np.array([output.kind == "indicator" for output in self._outputs], bool)

    def _cross_fit(self, out: np.ndarray, crossed: Sequence[np.ndarray]) -> None:
        """Overwrite the "target" outputs, with a block for each column or pair that has any."""
        places = [
            place
            for place, output in enumerate(self._outputs)
            if output.kind in ("target", "score")
        ]
        for block in crossed:
            out[:, places[: block.shape[1]]] = block
            del places[: block.shape[1]]
