"""Where and how kernel entries are computed."""

from dataclasses import dataclass

import torch

from .._runtime.devices import CPU


@dataclass(frozen=True)
class Compute:
    """The settings of an operator.

    `memory` is the bytes it may use on each device. `n_entries` is the size of the whole
    job that it is part of, which tells ``backend="auto"`` whether compiling pays.
    `reuse` says that many passes will follow, so that it pays to keep blocks.
    """

    devices: tuple[torch.device, ...] = (CPU,)
    backend: str = "auto"
    dtype: torch.dtype = torch.float64
    memory: int = 2**30
    n_entries: float = 0.0
    reuse: bool = False

    @property
    def device(self) -> torch.device:
        """The device that holds results the size of the centres."""
        return self.devices[0]
