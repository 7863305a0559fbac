"""The operator for rows in Dask chunks: each worker runs a local one, and the sums add up."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from dask.sizeof import sizeof
from torch import Tensor

from .._runtime.devices import CPU, DeviceSpec, resolve_devices
from .._runtime.memory import free_memory
from .base import Curvature, Operator
from .basis import Basis
from .compute import Compute
from .dask_chunks import Chunks
from .rows import Encoder, LocalRows
from .sharded import CompositeOperator, as_tensors

# Dask spills a worker's chunks above 60% of its memory limit, and pauses it at 80%.
_SHARE_OF_A_WORKER = 0.25
# An entry of narrow rows is computed about as fast as fresh memory is touched to keep it.
_NARROW, _KEPT_OF_NARROW_ROWS = 48, 2**27


class Wishes(NamedTuple):
    """The caller's device and memory limit, for each worker to resolve for itself."""

    device: DeviceSpec = "auto"
    memory_limit: int | None = None


@dataclass(frozen=True)
class Chunk(LocalRows):
    """Rows that tell Dask their size, so that it spills them and is slow to move them."""

    def __sizeof__(self) -> int:
        return int(sum(map(sizeof, (self.X, self.y, self.sample_weight, self.index))))


def encoded(chunk: LocalRows, encoders: tuple[Encoder, ...]) -> LocalRows:
    return replace(chunk, encoders=(*chunk.encoders, *encoders))


def _this_worker() -> tuple[int | None, int]:
    """The memory limit and the threads of the worker that runs this; no limit outside one."""
    try:
        from distributed import get_worker

        worker = get_worker()
    except (ImportError, ValueError):
        return None, 1
    return worker.memory_manager.memory_limit, worker.state.nthreads


class Workshop:
    """What a worker keeps for an operator: the basis, and the blocks that it has room for."""

    def __init__(
        self, basis: Basis, compute: Compute, wishes: Wishes, encoders: tuple[Encoder, ...]
    ) -> None:
        self._basis, self._asked, self._wishes, self._encoders = basis, compute, wishes, encoders
        self._lock = threading.Lock()
        self._kept: dict[int, Operator] = {}
        self._used = 0.0

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy for another worker, or for the disk, starts empty.
        return Workshop, (self._basis, self._asked, self._wishes, self._encoders)

    @cached_property
    def _resources(self) -> tuple[Compute, int]:
        """The settings for one chunk's task, and the bytes for kept blocks."""
        devices = resolve_devices(self._wishes.device)
        limit, n_threads = _this_worker()
        memory = min(map(free_memory, devices))
        if limit and CPU in devices:
            memory = min(memory, int(_SHARE_OF_A_WORKER * limit))
        memory = min(memory, self._wishes.memory_limit or memory)
        compute = replace(self._asked, devices=devices, memory=memory // n_threads, reuse=False)
        return compute, memory // 2 if self._asked.reuse else 0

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
                return rows.operator(self._basis, compute)
            self._used += size
            compute = replace(compute, memory=max(compute.memory, int(2 * size)), reuse=True)
            self._kept[i] = rows.operator(self._basis, compute)
            return self._kept[i]


class Term(NamedTuple):
    """The sums over some chunks, and who computed them."""

    sums: list[np.ndarray]
    backends: frozenset[str]


def _term(
    method: str, arguments: list[tuple[Any, ...]], i: int, chunk: LocalRows, workshop: Workshop
) -> Term:
    with torch.no_grad():
        operator = workshop.operator(i, chunk)
        result = as_tensors(getattr(operator, method)(*arguments[i]))
    return Term([tensor.cpu().numpy() for tensor in result], frozenset([operator.backend_name]))


def _add(total: Term, term: Term) -> Term:
    # New arrays, because Dask may run a task again on the same inputs.
    sums = [a + b for a, b in zip(total.sums, term.sums, strict=True)]
    return Term(sums, total.backends | term.backends)


def _scores(coef: Tensor, i: int, chunk: LocalRows, workshop: Workshop) -> dict[int, np.ndarray]:
    with torch.no_grad():
        return {i: workshop.operator(i, chunk).predict(coef).numpy()}


def _on_cpu(argument: Any, copies: dict[int, Any]) -> Any:
    """An argument that any worker can load. One copy serves all chunks, and is sent once."""
    if isinstance(argument, Curvature):
        return Curvature(argument.loss, _on_cpu(argument.coef, copies))
    if not isinstance(argument, Tensor):
        return argument
    if id(argument) not in copies:
        copies[id(argument)] = argument.detach().cpu()
    return copies[id(argument)]


class DaskOperator(CompositeOperator):
    """Sends each worker the basis once, and then a vector for each pass.

    `compute` is where the solver works. Each worker picks its own device and backend.
    """

    def __init__(
        self,
        chunks: Chunks,
        lengths: np.ndarray,
        basis: Basis,
        compute: Compute,
        wishes: Wishes,
        encoders: tuple[Encoder, ...],
    ) -> None:
        self.basis, self.compute, self.n_rows = basis, compute, int(lengths.sum())
        self.backend_name = compute.backend
        self._chunks, self._n_chunks = chunks, len(lengths)
        self._workshop = partial(Workshop, basis, replace(compute, devices=()), wishes, encoders)

    def _sum(self, method: str, arguments: Callable[[int], tuple[Any, ...]]) -> list[Tensor]:
        copies: dict[int, Any] = {}
        by_chunk = [tuple(_on_cpu(a, copies) for a in arguments(i)) for i in range(self._n_chunks)]
        total = self._chunks.reduce(partial(_term, method, by_chunk), _add, self._workshop)
        self.backend_name = "+".join(sorted(total.backends))
        # Solvers work in place, and what came over the network may be read-only.
        arrays = (np.require(array, requirements=["C", "W"]) for array in total.sums)
        return [torch.from_numpy(array).to(self.compute.device) for array in arrays]

    def predict(self, coef: Tensor) -> Tensor:
        function = partial(_scores, coef.detach().cpu())
        scores = self._chunks.reduce(function, lambda a, b: a | b, self._workshop)
        return torch.from_numpy(np.concatenate([scores[i] for i in range(self._n_chunks)]))
