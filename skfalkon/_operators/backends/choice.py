"""Chooses the backend for a job."""

import re
import sys
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from typing import NamedTuple

import torch

from ..._kernels import Kernel, Points, ProfileKernel
from ..._runtime.forks import awaited_locks
from ..._runtime.memory import process_headroom
from .fused import FusedBackend, is_broken, report_failure
from .torch_tiles import LARGEST_DEGREE, TorchBackend

BACKEND_NAMES = ("auto", "numba", "triton", "nvrtc", "keops", "torch")
# Below this many kernel entries, torch is done before a compiler is. The choice never looks at
# what is already compiled, so that equal fits agree bit for bit.
_WORTH_COMPILING = {"cpu": 2e7, "cuda": 2e8}
# Torch's Manhattan distance is slow: so many columns take as long as another entry.
_MANHATTAN_COLUMNS_OF_AN_ENTRY = 8
_OLDEST_TRITON = (3, 6)
# A fused normal product computes K twice. That stops paying where the time goes into matrix
# products: beyond these columns in float32 and in float64, and beyond these vectors.
_WIDEST = {
    "triton": {torch.float32: 512, torch.float64: 64},
    "nvrtc": {torch.float32: 256, torch.float64: 32},
}
_MOST_VECTORS = {"triton": 128, "nvrtc": 32}
# With less than this left for arrays under `ulimit`, loading Numba can abort the process.
_ROOM_FOR_NUMBA = 240 * 10**6

# Takes the kernel, the mapped centres, the dtype and the workspace.
Factory = Callable[[Kernel, Points, torch.dtype, int], TorchBackend]


class Work(NamedTuple):
    """The shape of a job's products. `width` is None for rows that stay sparse."""

    dtype: torch.dtype
    width: int | None
    n_vectors: int = 1

    @classmethod
    def of(cls, centers: Points, dtype: torch.dtype, n_vectors: int = 1) -> "Work":
        width = centers.shape[1] if isinstance(centers, torch.Tensor) else None
        return cls(dtype, width, max(1, n_vectors))


@cache
def _missing(name: str) -> str | None:
    """What must be installed before a backend can be tried."""
    if name == "keops":
        return None if find_spec("pykeops") else "pykeops"
    if name == "nvrtc":
        return None if torch.version.cuda else "a build of torch for CUDA"
    try:
        version = import_module("triton").__version__
    except ImportError:
        version = ""
    recent = tuple(map(int, re.findall(r"\d+", version)[:2])) >= _OLDEST_TRITON
    return None if recent else "triton>={}.{}".format(*_OLDEST_TRITON)


def _preferences(
    name: str, kernel: Kernel, device: torch.device, n_entries: float, work: Work | None
) -> list[str]:
    """The backends to try before the torch tiles, best first."""
    if name != "auto":
        return [] if name == "torch" else [name]
    manhattan = isinstance(kernel, ProfileKernel) and kernel.pairing == "manhattan"
    if manhattan and work is not None and work.width is not None:
        n_entries *= 1 + work.width / _MANHATTAN_COLUMNS_OF_AN_ENTRY
    if n_entries <= _WORTH_COMPILING[device.type]:
        return []
    if device.type == "cpu":
        # Dense rows need only LLVM.
        needed = "numba" if work is None or work.width is None else "llvmlite.binding"
        room = None if needed in sys.modules else process_headroom()
        if room is not None and room < _ROOM_FOR_NUMBA:
            return []
        return ["numba"] if _load_numba().supports(kernel) else []
    if work is None or work.width is None or not FusedBackend.supports(kernel):
        return []
    # The Manhattan distance has no matrix product, so torch is slow at it whatever the shape.
    narrow = {name: manhattan or work.width <= most[work.dtype] for name, most in _WIDEST.items()}
    recent = torch.cuda.get_device_capability(device) >= (8, 0)
    suits = {
        "triton": recent and narrow["triton"] and work.n_vectors <= _MOST_VECTORS["triton"],
        "nvrtc": narrow["nvrtc"] and (manhattan or work.n_vectors <= _MOST_VECTORS["nvrtc"]),
    }
    return [name for name, suitable in suits.items() if suitable and not is_broken(name, device)]


def is_fused(name: str, kernel: Kernel, device: torch.device, n_entries: float, work: Work) -> bool:
    """Whether a `FusedBackend` is likely to be chosen, without compiling to find out."""
    names = set(_preferences(name, kernel, device, n_entries, work)) - {"numba"}
    return work.width is not None and any(not _missing(name) for name in names)


def _load_numba() -> type[TorchBackend]:
    with awaited_locks[0]:  # A child forked halfway through this import could never finish it.
        from .numba.backend import NumbaBackend

    return NumbaBackend


def _load(name: str) -> type[FusedBackend]:
    if name == "triton":
        from .triton.backend import TritonBackend

        return TritonBackend
    if name == "nvrtc":
        from .nvrtc.backend import NvrtcBackend

        return NvrtcBackend
    from .keops.backend import KeOpsBackend

    return KeOpsBackend


def _first_that_works(
    names: list[str], device: torch.device, n_vectors: int, required: bool, *arguments: object
) -> TorchBackend:
    for name in names:
        try:
            if missing := _missing(name):
                if not required:
                    continue
                raise ImportError(f"install {missing}")
            backend = _load(name)(*arguments, required=required)
            backend.check_device()
        except Exception as error:  # A compiler's import can fail in any way.
            report_failure(name, device, error, required)
            continue
        # Each routine is tried at its first use. Trying one now leaves a second choice open.
        if required or backend.works("matmul", n_vectors):
            return backend
    return TorchBackend(*arguments)  # type: ignore[arg-type]


def choose_backend(
    name: str, kernel: Kernel, device: torch.device, n_entries: float, work: Work | None = None
) -> Factory:
    """What makes the backend for a job of about `n_entries` distinct kernel entries."""
    names = _preferences(name, kernel, device, n_entries, work)
    if not names:
        return TorchBackend
    kind = _load_numba() if names == ["numba"] else FusedBackend
    if not kind.supports(kernel) or (name == "numba" and device.type != "cpu"):
        raise ValueError(
            f"backend={name!r} computes only the built-in kernels, up to degree "
            f"{LARGEST_DEGREE}{', on the CPU' if name == 'numba' else ''}. "
            "Use backend='auto' or 'torch'."
        )
    if names == ["numba"]:
        return kind
    if work is None or work.width is None:
        return TorchBackend
    return partial(_first_that_works, names, device, work.n_vectors, name != "auto")
