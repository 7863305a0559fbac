"""Carries arrays from the host to a device while that device is busy with other work."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .devices import current_stream

_ALIGNMENT = 256


def send(parts: Sequence[np.ndarray], device: torch.device) -> Tensor:
    """Small arrays, one below the other, as a new float64 tensor. The host does not wait."""
    shape, cuda = (sum(map(len, parts)), *parts[0].shape[1:]), device.type == "cuda"
    # torch does not hand pinned memory out again while a copy is reading it.
    host = torch.empty(shape, dtype=torch.float64, device="cpu", pin_memory=cuda)
    np.concatenate(parts, out=host.numpy(), casting="unsafe")
    return host.to(device, non_blocking=True)


class _InOrder:
    """Stands for a stream and for an event on a CPU, where all work is done as it is given."""

    def record(self, stream: object) -> None: ...

    def wait_event(self, event: object) -> None: ...

    def synchronize(self) -> None: ...


class _Buffer:
    """Pinned host memory, its twin on the device, and when each may be written again."""

    def __init__(self, n_bytes: int, device: torch.device) -> None:
        cuda = device.type == "cuda"
        self.host = torch.empty(n_bytes, dtype=torch.uint8, device="cpu", pin_memory=cuda)
        self.twin = torch.empty(n_bytes, dtype=torch.uint8, device=device) if cuda else self.host
        self.copied: Any = torch.cuda.Event() if cuda else _InOrder()
        self.consumed: Any = torch.cuda.Event() if cuda else _InOrder()


class Uploader:
    """Two buffers that take turns: one is filled and copied while the other's work runs.

    Copies have a stream of their own. The host waits only for the copy before the last,
    which also keeps it from running more than two blocks ahead.
    """

    def __init__(self, device: torch.device) -> None:
        self._device, self._cuda = device, device.type == "cuda"
        self._copying: Any = torch.cuda.Stream(device) if self._cuda else _InOrder()
        self._buffers: list[_Buffer | None] = [None, None]

    def __call__(self, arrays: Sequence[np.ndarray]) -> list[Tensor]:
        """New float64 tensors, ready for the current stream. Float32 travels as it is."""
        computing: Any = torch.cuda.current_stream(self._device) if self._cuda else _InOrder()
        dtypes = [torch.float32 if np.can_cast(a.dtype, "f4") else torch.float64 for a in arrays]
        places, end = [], 0
        for array, dtype in zip(arrays, dtypes, strict=True):
            places.append(slice(end, end + array.size * dtype.itemsize))
            end = -(-places[-1].stop // _ALIGNMENT) * _ALIGNMENT

        buffer = self._buffers[0]
        if buffer is None or len(buffer.host) < end:
            buffer = _Buffer(end, self._device)
            # Work that is still queued may be using the memory that the twin was given.
            buffer.consumed.record(computing)
        self._buffers = [self._buffers[1], buffer]

        buffer.copied.synchronize()
        for array, dtype, place in zip(arrays, dtypes, places, strict=True):
            buffer.host[place].view(dtype).view(array.shape).numpy()[...] = array
        self._copying.wait_event(buffer.consumed)
        if self._cuda:
            with current_stream(self._copying):
                buffer.twin[:end].copy_(buffer.host[:end], non_blocking=True)
        buffer.copied.record(self._copying)
        computing.wait_event(buffer.copied)
        try:
            return [
                buffer.twin[place].view(dtype).view(array.shape).to(torch.float64, copy=True)
                for array, dtype, place in zip(arrays, dtypes, places, strict=True)
            ]
        finally:
            buffer.consumed.record(computing)
