"""L-BFGS: corrects an approximate inverse of the Hessian by how the gradient has changed."""

from collections import deque

from torch import Tensor

from ..cg import Product

_MEMORY = 40


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum()


class Secants:
    """The last few steps, and the change in the gradient along each."""

    def __init__(self) -> None:
        self._pairs: deque[tuple[Tensor, Tensor, Tensor]] = deque(maxlen=_MEMORY)
        self._last: tuple[Tensor, Tensor] | None = None

    def record(self, point: Tensor, gradient: Tensor) -> None:
        if self._last is not None:
            step, change = point - self._last[0], gradient - self._last[1]
            if (bend := _dot(step, change)) > 0:
                self._pairs.append((step, change, bend))
        self._last = point, gradient

    def forget(self) -> bool:
        """Returns whether there was anything to forget."""
        knew = bool(self._pairs)
        self._pairs.clear()
        return knew

    def solve(self, gradient: Tensor, inverse: Product) -> Tensor:
        """About H⁻¹·gradient, by the two-loop recursion (Nocedal 1980)."""
        shares = []
        for step, change, bend in reversed(self._pairs):
            shares.append(_dot(step, gradient) / bend)
            gradient = gradient - shares[-1] * change
        result = inverse(gradient)
        for (step, change, bend), share in zip(self._pairs, reversed(shares), strict=True):
            result = result + (share - _dot(change, result) / bend) * step
        return result
