"""Operators made of operators."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import reduce, singledispatch
from operator import methodcaller
from typing import Any

import torch
from torch import Tensor

from .._data import LocalRows, Rows
from .._losses import Loss
from .._model import Basis
from .._runtime import Record, map_arrays, row_slices
from .._runtime.devices import device_map
from .base import Curvature, NormalEquations, Operator, RowFunction
from .compute import Compute
from .gradients import Gradients
from .local import LocalOperator

# Takes a pass over one shard, given the shard and its number.
ShardPass = Callable[[Operator, int], Record]


def _add_to(total: Tensor, term: Tensor) -> Tensor:
    """In place, and in strips between devices, where a copy of an M×M term might not fit."""
    if term.ndim < 2 or term.device == total.device:
        return total.add_(term.to(total.device))
    for rows in row_slices(len(term), max(256, len(term) // 64)):
        total[rows].add_(term[rows].to(total.device))
    return total


def add_sums(total: Record, terms: Record) -> Record:
    """Add one shard's results to another's, in place."""
    return map_arrays(_add_to, total, terms)


class CompositeOperator(Operator):
    """Has every sum of its shards, given one way to take a pass over them all and add up."""

    @abstractmethod
    def _sum(self, take_pass: ShardPass[Record]) -> Record: ...

    def _for_shards(self, arguments: Record) -> Record:
        """Arguments in a form that every shard can take."""
        return arguments

    def _sum_of(self, method: str, *arguments: Any) -> Any:
        """The sum of what the shards' own `method` gives."""
        call = methodcaller(method, *self._for_shards(arguments))
        return self._sum(lambda shard, i: call(shard))

    def residual_product(self, coef: Tensor) -> tuple[Tensor, Tensor]:
        return self._sum_of("residual_product", coef)

    def normal_product(self, vectors: Tensor, at: Curvature | None = None) -> Tensor:
        return self._sum_of("normal_product", vectors, at)

    def normal_equations(self, whitener: Tensor | None = None) -> NormalEquations:
        return self._sum_of("normal_equations", whitener)

    def sketched_gram(
        self, fraction: float, seed: int, at: Curvature | None, whitener: Tensor | None
    ) -> Tensor:
        at, whitener = self._for_shards((at, whitener))
        return self._sum(lambda shard, i: shard.sketched_gram(fraction, seed + i, at, whitener))

    def curvature_by_center(self, at: Curvature) -> Tensor:
        return self._sum_of("curvature_by_center", at)

    def loss_gradient(self, loss: Loss, coef: Tensor) -> tuple[Tensor, Tensor]:
        return self._sum_of("loss_gradient", loss, coef)

    def losses_along(
        self, loss: Loss, coef: Tensor, direction: Tensor, lengths: Sequence[float]
    ) -> Tensor:
        return self._sum_of("losses_along", loss, coef, direction, lengths)

    def row_totals(self, function: RowFunction, coef: Tensor) -> Tensor:
        return self._sum_of("row_totals", function, coef)

    def row_sum_gradients(
        self, function: RowFunction, coef: Tensor, of_coef: bool, of_basis: bool
    ) -> Gradients:
        return self._sum_of("row_sum_gradients", function, coef, of_coef, of_basis)


class ShardedOperator(CompositeOperator):
    """The rows of several operators with one basis, in order."""

    def __init__(self, shards: Sequence[Operator]) -> None:
        self.shards = shards
        self.basis = shards[0].basis
        devices = tuple(dict.fromkeys(shard.compute.device for shard in shards))
        self.compute = replace(shards[0].compute, devices=devices)
        self.backend_name = shards[0].backend_name
        self.n_rows = sum(shard.n_rows for shard in shards)

    def _each(self, take_pass: ShardPass[Record]) -> list[Record]:
        numbers = range(len(self.shards))
        return device_map(lambda i: take_pass(self.shards[i], i), numbers, self.compute.devices)

    def _sum(self, take_pass: ShardPass[Record]) -> Record:
        return reduce(add_sums, self._each(take_pass))

    def predict(self, coef: Tensor) -> Tensor:
        return torch.cat(self._each(lambda shard, i: shard.predict(coef)))


class OutOfCoreOperator(ShardedOperator):
    """Shards whose Gram matrix lies in host memory, where there is room for only one.

    `whole` has all their rows, and builds that matrix with its tiles shared among the devices.
    """

    def __init__(self, shards: Sequence[Operator], whole: Operator) -> None:
        super().__init__(shards)
        self._whole, self.compute = whole, replace(self.compute, devices=whole.compute.devices)

    def normal_equations(self, whitener: Tensor | None = None) -> NormalEquations:
        return self._whole.normal_equations(whitener)

    def sketched_gram(self, *args: Any, **kwargs: Any) -> Tensor:
        return self._whole.sketched_gram(*args, **kwargs)


class Without:
    """An operator's products less those of some of its rows, which are thereby held out.

    With several `parts`, the columns come in as many groups, and each group lacks one part.
    So one pass over the rows serves every fold.
    """

    def __init__(self, whole: Operator, *parts: Operator) -> None:
        self._whole, self._parts = whole, parts
        self.compute, self.penalty = whole.compute, whole.penalty

    def _groups(self, columns: Tensor) -> Iterator[tuple[Operator, Tensor]]:
        groups = (group.contiguous() for group in columns.chunk(len(self._parts), dim=1))
        return zip(self._parts, groups, strict=True)

    def residual_product(self, coef: Tensor) -> tuple[Tensor, Tensor]:
        sums = [
            map_arrays(torch.sub, self._whole.residual_product(own), part.residual_product(own))
            for part, own in self._groups(coef)
        ]
        return map_arrays(lambda *groups: torch.cat(groups, dim=-1), *sums)

    def normal_product(self, vectors: Tensor) -> Tensor:
        of_parts = [part.normal_product(own) for part, own in self._groups(vectors)]
        return self._whole.normal_product(vectors) - torch.cat(of_parts, dim=1)


@singledispatch
def make_operator(rows: Rows, basis: Basis, compute: Compute) -> Operator:
    """The operator for some rows, shared among the devices. Other kinds of rows register theirs."""
    assert isinstance(rows, LocalRows)
    parts = row_slices(rows.n_rows, -(-rows.n_rows // len(compute.devices)))
    if len(parts) <= 1:
        return LocalOperator(rows, basis, compute)
    shards = []
    for part, device in zip(parts, compute.devices, strict=False):
        budget = compute.budget.shared_by(compute.devices.count(device))
        own = replace(compute, devices=(device,), budget=budget)
        shards.append(LocalOperator(rows.take(part), basis, own))
    if not compute.budget.spilled:
        return ShardedOperator(shards)
    return OutOfCoreOperator(shards, LocalOperator(rows, basis, replace(compute, reuse=False)))
