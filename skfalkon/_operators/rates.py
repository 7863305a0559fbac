"""A device's speeds, from which the solvers and the backends both work out what is cheaper.

Only ratios matter, so time is counted in float64 operations of a large matrix product.
"""

from dataclasses import dataclass

import torch

# Only the data-centre chips have float64 units in number. The others have a 32nd or a 64th.
_FAST_IN_FLOAT64 = (6, 0), (7, 0), (8, 0), (9, 0), (10, 0)


@dataclass(frozen=True)
class Rates:
    """A device's speeds, against its float64 matrix product."""

    float32_speedup: float
    # Operations in the time that a kernel's profile, or a byte from memory, takes.
    profile: float
    byte: float
    # How often a normal product computes each entry.
    sweeps: int = 1
    # Operations in the time that a byte of host memory takes.
    host_byte: float = 4

    def arithmetic(self, operations: float, itemsize: int) -> float:
        """The time for operations on numbers of this many bytes."""
        return operations / (self.float32_speedup if itemsize == 4 else 1)


def has_slow_float64(device: torch.device) -> bool:
    return device.type != "cpu" and torch.cuda.get_device_capability(device) not in _FAST_IN_FLOAT64


def rates_of(device: torch.device, fused: bool = False) -> Rates:
    """A GPU's rates follow from its data sheet, and a fused profile's from an H200.

    `fused` says that tiles stay on the chip.
    """
    if device.type == "cpu":
        return Rates(float32_speedup=2, profile=32, byte=4)
    speedup, byte, host_byte = (32, 1, 20) if has_slow_float64(device) else (2, 15, 1000)
    # The torch tiles move a float32 entry to or from memory some twenty times.
    profile = 70 if fused else 80 * byte * speedup
    return Rates(speedup, profile, byte, 1 + fused, host_byte)
