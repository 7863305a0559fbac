"""An operator for passes that have a column for every centre."""

from collections.abc import Iterator
from functools import reduce

import torch
from torch import Tensor

from ..._data import LocalRows
from ..._model import Basis
from ..._operators import CompositeOperator, Compute, ShardPass, add_sums, make_operator
from ..._runtime import Record, row_slices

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
        n_entries = min(n_entries, compute.budget.kept // (8 * _ARRAYS))
        self._strips = row_slices(rows.n_rows, len(compute.devices) * n_entries // basis.size)

    def _each(self, take_pass: ShardPass[Record]) -> Iterator[Record]:
        for number, strip in enumerate(self._strips):
            yield take_pass(make_operator(self._rows.take(strip), self.basis, self.compute), number)

    def _sum(self, take_pass: ShardPass[Record]) -> Record:
        return reduce(add_sums, self._each(take_pass))

    def predict(self, coef: Tensor) -> Tensor:
        return torch.cat(list(self._each(lambda strip, i: strip.predict(coef))))
