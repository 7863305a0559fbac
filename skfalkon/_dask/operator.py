"""The operator for rows in Dask chunks: each worker runs a local one, and the sums add up."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from dask.sizeof import sizeof
from torch import Tensor

from .._compat import cached_property
from .._data import Encoder, LocalRows
from .._model import Basis
from .._operators import CompositeOperator, Compute, Operator, ShardPass, make_operator
from .._runtime import CPU, Budget, DeviceSpec, Record, map_arrays, resolve_devices
from .chunks import SHARE_OF_A_WORKER, Chunks, this_worker

# With few columns, computing an entry takes no longer than touching new memory to keep it.
_NARROW, _KEPT_OF_NARROW_ROWS = 48, 2**27


class WorkerRequest(NamedTuple):
    """The caller's device and memory limit, for each worker to resolve for itself."""

    device: DeviceSpec = "auto"
    memory_limit: float | str | None = None


@dataclass(frozen=True)
class Chunk(LocalRows):
    """Rows that tell Dask their size, so that it spills them and is slow to move them."""

    def __sizeof__(self) -> int:
        return int(sum(map(sizeof, (self.X, self.y, self.sample_weight, self.index))))


def encoded(chunk: LocalRows, encoders: tuple[Encoder, ...]) -> LocalRows:
    return replace(chunk, encoders=(*chunk.encoders, *encoders))


class WorkerCache:
    """What a worker keeps for an operator: the basis, and the blocks that it has room for."""

    def __init__(
        self, basis: Basis, compute: Compute, request: WorkerRequest, encoders: tuple[Encoder, ...]
    ) -> None:
        self._basis, self._asked, self._request, self._encoders = basis, compute, request, encoders
        self._lock = threading.Lock()
        self._kept: dict[int, Operator] = {}
        self._used = 0.0

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy for another worker, or for the disk, starts empty.
        return WorkerCache, (self._basis, self._asked, self._request, self._encoders)

    @cached_property
    def _resources(self) -> tuple[Compute, int]:
        """The settings for one chunk's task, and the bytes for kept blocks."""
        devices = resolve_devices(self._request.device)
        limit, n_threads = this_worker()
        budget = Budget.of(self._request.memory_limit, devices)
        if limit and CPU in devices:
            budget = Budget(min(budget.total, int(SHARE_OF_A_WORKER * limit)))
        asked = self._asked.budget
        own = replace(asked, total=asked.system + budget.total).shared_by(n_threads)
        compute = replace(self._asked, devices=devices, budget=own, reuse=False)
        return compute, budget.kept if self._asked.reuse else 0

    def operator(self, i: int, chunk: LocalRows) -> Operator:
        with self._lock:
            if i in self._kept:
                return self._kept[i]
            compute, room = self._resources
            if chunk.width(dense=True) < _NARROW and CPU in compute.devices:
                room = min(room, _KEPT_OF_NARROW_ROWS)
            # A kept operator also keeps its chunk from being spilled.
            row_bytes = compute.dtype.itemsize * max(self._basis.n_centers, chunk.width(True))
            size = chunk.n_rows * row_bytes + sizeof(chunk)
            rows = encoded(chunk, self._encoders)
            if self._used + size > room:
                return make_operator(rows, self._basis, compute)
            self._used += size
            compute = replace(compute, budget=compute.budget.keeping(int(size)), reuse=True)
            self._kept[i] = make_operator(rows, self._basis, compute)
            return self._kept[i]


class Term(NamedTuple):
    """The sums over some chunks, and who computed them."""

    sums: Any
    backends: frozenset[str]


def _term(take_pass: ShardPass[Any], i: int, chunk: LocalRows, cache: WorkerCache) -> Term:
    with torch.no_grad():
        operator = cache.operator(i, chunk)
        sums = map_arrays(lambda tensor: tensor.cpu().numpy(), take_pass(operator, i))
    return Term(sums, frozenset([operator.backend_name]))


def _add(total: Term, term: Term) -> Term:
    # New arrays, because Dask may run a task again on the same inputs.
    return Term(map_arrays(np.add, total.sums, term.sums), total.backends | term.backends)


def _scores(coef: Tensor, i: int, chunk: LocalRows, cache: WorkerCache) -> dict[int, np.ndarray]:
    with torch.no_grad():
        return {i: cache.operator(i, chunk).predict(coef).numpy()}


@dataclass(eq=False)
class DaskOperator(CompositeOperator):
    """Sends each worker the basis once, and then a vector for each pass.

    `compute` is where the solver works. Each worker picks its own device and backend.
    """

    basis: Basis
    compute: Compute
    chunks: Chunks
    n_rows: int
    make_cache: Callable[[], WorkerCache]
    backend_name: str

    def _for_shards(self, arguments: Record) -> Record:
        return map_arrays(lambda tensor: tensor.detach().cpu(), arguments)

    def _sum(self, take_pass: ShardPass[Record]) -> Record:
        total = self.chunks.reduce(partial(_term, take_pass), _add, self.make_cache)
        self.backend_name = "+".join(sorted(total.backends))

        def as_tensor(array: np.ndarray) -> Tensor:
            # Solvers work in place, and what came over the network may be read-only.
            writable = np.require(array, requirements=["C", "W"])
            return torch.from_numpy(writable).to(self.compute.device)

        return cast(Record, map_arrays(as_tensor, total.sums))

    def predict(self, coef: Tensor) -> Tensor:
        function = partial(_scores, coef.detach().cpu())
        scores = self.chunks.reduce(function, lambda a, b: a | b, self.make_cache)
        return torch.from_numpy(np.concatenate([scores[i] for i in sorted(scores)]))
