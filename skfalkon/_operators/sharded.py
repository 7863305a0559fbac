"""Operators made of operators."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from .._runtime.devices import device_map
from .._runtime.threads import row_slices
from .base import Curvature, NormalEquations, Operator, RowFunction


def as_tensors(result: Tensor | Sequence[Tensor]) -> list[Tensor]:
    return [result] if isinstance(result, Tensor) else list(result)


def _add_to(total: Tensor, term: Tensor, alpha: float = 1) -> Tensor:
    """In place, and in strips between devices, where a copy of an M×M term might not fit."""
    if term.ndim < 2 or term.device == total.device:
        return total.add_(term.to(total.device), alpha=alpha)
    for rows in row_slices(len(term), max(256, len(term) // 64)):
        total[rows].add_(term[rows].to(total.device), alpha=alpha)
    return total


class CompositeOperator(Operator):
    """Has every sum of its shards, given one way to call them all and add up."""

    @abstractmethod
    def _sum(self, method: str, arguments: Callable[[int], tuple[Any, ...]]) -> list[Tensor]:
        """Call `method` on shard i with `arguments(i)`, and add the results' tensors."""

    def residual_product(self, coef: Tensor) -> tuple[Tensor, Tensor]:
        product, squares = self._sum("residual_product", lambda i: (coef,))
        return product, squares

    def normal_product(self, vectors: Tensor, at: Curvature | None = None) -> Tensor:
        return self._sum("normal_product", lambda i: (vectors, at))[0]

    def normal_equations(self, whitener: Tensor | None = None) -> NormalEquations:
        return NormalEquations(*self._sum("normal_equations", lambda i: (whitener,)))

    def sketched_gram(
        self,
        fraction: float,
        seed: int,
        at: Curvature | None = None,
        whitener: Tensor | None = None,
    ) -> Tensor:
        return self._sum("sketched_gram", lambda i: (fraction, seed + i, at, whitener))[0]

    def row_sum_gradients(
        self, function: RowFunction, coef: Tensor, of_coef: bool, of_basis: bool
    ) -> list[Tensor]:
        return self._sum("row_sum_gradients", lambda i: (function, coef, of_coef, of_basis))


class ShardedOperator(CompositeOperator):
    """The rows of several operators with one basis, in order."""

    def __init__(self, shards: Sequence[Operator]) -> None:
        self.shards = shards
        self.basis = shards[0].basis
        devices = tuple(dict.fromkeys(shard.compute.device for shard in shards))
        self.compute = replace(shards[0].compute, devices=devices)
        self.backend_name = shards[0].backend_name
        self.n_rows = sum(shard.n_rows for shard in shards)

    def _each(self, method: str, arguments: Callable[[int], tuple[Any, ...]]) -> list[Any]:
        return device_map(
            lambda i: getattr(self.shards[i], method)(*arguments(i)),
            range(len(self.shards)),
            self.compute.devices,
        )

    def _sum(self, method: str, arguments: Callable[[int], tuple[Any, ...]]) -> list[Tensor]:
        totals, *others = map(as_tensors, self._each(method, arguments))
        for terms in others:
            totals = [_add_to(total, term) for total, term in zip(totals, terms, strict=True)]
        return totals

    def predict(self, coef: Tensor) -> Tensor:
        return torch.cat(self._each("predict", lambda i: (coef,)))


class OutOfCoreOperator(ShardedOperator):
    """Shards whose Gram matrix lies in host memory, where there is room for only one.

    `whole` has all their rows, and builds that matrix with its tiles shared among the devices.
    """

    def __init__(self, shards: Sequence[Operator], whole: Operator) -> None:
        super().__init__(shards)
        self._whole, self.compute = whole, replace(self.compute, devices=whole.compute.devices)

    def _sum(self, method: str, arguments: Callable[[int], tuple[Any, ...]]) -> list[Tensor]:
        if method in ("normal_equations", "sketched_gram"):
            return as_tensors(getattr(self._whole, method)(*arguments(0)))
        return super()._sum(method, arguments)


class Without(CompositeOperator):
    """An operator's sums less those of some of its rows, which are thereby held out."""

    def __init__(self, whole: Operator, part: Operator) -> None:
        self._whole, self._part = whole, part
        self.basis, self.compute, self.penalty = whole.basis, whole.compute, whole.penalty
        self.backend_name = whole.backend_name
        self.n_rows = whole.n_rows - part.n_rows

    def _sum(self, method: str, arguments: Callable[[int], tuple[Any, ...]]) -> list[Tensor]:
        whole = as_tensors(getattr(self._whole, method)(*arguments(0)))
        part = as_tensors(getattr(self._part, method)(*arguments(1)))
        return [_add_to(total, term, -1) for total, term in zip(whole, part, strict=True)]

    def sketched_gram(
        self,
        fraction: float,
        seed: int,
        at: Curvature | None = None,
        whitener: Tensor | None = None,
    ) -> Tensor:
        # A difference of two sketches need not be positive definite.
        return self._whole.sketched_gram(fraction, seed, at, whitener)

    def predict(self, coef: Tensor) -> Tensor:
        raise TypeError("An operator with rows held out has sums, but no rows of its own.")
