"""Remembers the rows' scores, so that a Newton step multiplies by the kernel matrix only once."""

from collections.abc import Sequence

from torch import Tensor


class KnownScores:
    """Each block's scores at a point, and perhaps at some steps from there along a direction."""

    def __init__(self, coef: Tensor, scores: list[Tensor]) -> None:
        self._coef, self._scores = coef.clone(), scores
        self._line: tuple[Tensor, Sequence[float], list[Tensor]] | None = None

    def add_line(self, direction: Tensor, lengths: Sequence[float], scores: list[Tensor]) -> None:
        """`scores` are those of the direction itself."""
        self._line = direction.clone(), lengths, scores

    def at(self, coef: Tensor) -> list[Tensor] | None:
        """The scores at `coef`, if they are known. A step along the line becomes the new point."""
        if coef.equal(self._coef):
            return self._scores
        if self._line is None or coef.shape != self._coef.shape:
            return None
        direction, lengths, moves = self._line
        for length in lengths:
            if coef.equal(self._coef + length * direction):
                for scores, move in zip(self._scores, moves, strict=True):
                    scores.add_(move, alpha=length)
                self._coef, self._line = coef.clone(), None
                return self._scores
        return None
