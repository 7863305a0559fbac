"""An operator for passes that have a column for every centre."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..._operators import Basis, Compute, LocalRows
from ..._operators.sharded import CompositeOperator, as_tensors
from ..._runtime.threads import row_slices

# A pass holds about this many arrays the size of its scores.
_ARRAYS = 12


class Strips(CompositeOperator):
    """Takes the rows a strip at a time, and shares each strip among the devices.

    An ordinary operator sizes its blocks for a few columns of scores. With a column for
    every centre, such a block would be as large as the kernel matrix.
    """

    def __init__(self, rows: LocalRows, basis: Basis, compute: Compute) -> None:
        self._rows, self.basis, self.compute = rows, basis, compute
        self.n_rows, self.backend_name = rows.n_rows, compute.backend
        n_entries = 2**20 if compute.device.type == "cpu" else 2**25
        n_entries = min(n_entries, compute.memory // (2 * 8 * _ARRAYS))
        self._strips = row_slices(rows.n_rows, len(compute.devices) * n_entries // basis.size)

    def _sum(self, method: str, arguments: Callable[[int], tuple[Any, ...]]) -> list[Tensor]:
        totals: list[Tensor] = []
        for number, strip in enumerate(self._strips):
            operator = self._rows.take(strip).operator(self.basis, self.compute)
            terms = as_tensors(getattr(operator, method)(*arguments(number)))
            totals = [a.add_(b) for a, b in zip(totals, terms, strict=True)] if totals else terms
        return totals

    def predict(self, coef: Tensor) -> Tensor:
        parts = (self._rows.take(strip) for strip in self._strips)
        return torch.cat([part.operator(self.basis, self.compute).predict(coef) for part in parts])
