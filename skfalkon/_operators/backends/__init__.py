"""Who computes kernel products. Compilers are imported only when they are chosen."""

import torch

from ..._kernels import Kernel, ProfileKernel
from .torch_tiles import Block, Stored, TorchBackend

__all__ = ["BACKEND_NAMES", "Block", "Stored", "TorchBackend", "choose_backend"]

BACKEND_NAMES = ("auto", "numba", "torch")
# Below this many kernel entries, torch is done before Numba has even been loaded.
_WORTH_COMPILING = 2e7
# The compiled loop raises to a power of at most six bits.
_LARGEST_FUSED_DEGREE = 63


def choose_backend(
    name: str, kernel: Kernel, device: torch.device, n_entries: float
) -> type[TorchBackend]:
    """The backend for a job of about `n_entries` distinct kernel entries."""
    built_in = (
        isinstance(kernel, ProfileKernel) and getattr(kernel, "degree", 1) <= _LARGEST_FUSED_DEGREE
    )
    if name == "auto":
        fused = built_in and device.type == "cpu" and n_entries > _WORTH_COMPILING
        name = "numba" if fused else "torch"
    if name == "torch":
        return TorchBackend
    if not built_in or device.type != "cpu":
        raise ValueError(
            "backend='numba' computes only the built-in kernels, on the CPU. "
            "Use backend='auto' or 'torch'."
        )
    from .numba_fused import NumbaBackend

    return NumbaBackend
