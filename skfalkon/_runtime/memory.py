"""How much memory a device has to spare, and how to tell that it ran out."""

import re

import psutil
import torch

from .cgroups import container_headroom
from .threads import thread_count

_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}
_UNITS |= {"ki": 2**10, "mi": 2**20, "gi": 2**30, "ti": 2**40}
# Address space that a fit takes beside its arrays: for the compiler's and BLAS's libraries and
# buffers, and for each thread's stack and heap. Running out there aborts the process.
_MAPPED_ONCE = 300 * 2**20
_MAPPED_BY_A_THREAD = 100 * 2**20
# On a CPU, torch reports a failed allocation as a plain RuntimeError with one of these.
_TORCH_REFUSALS = "DefaultCPUAllocator", "std::bad_alloc"


class NoRoomError(MemoryError):
    """The package's own verdict that a job does not fit, so that nobody tries it again."""


def is_out_of_memory(error: BaseException) -> bool:
    """Whether an allocation failed, on any device, so that a smaller one might succeed."""
    if isinstance(error, MemoryError | torch.cuda.OutOfMemoryError):
        return not isinstance(error, NoRoomError)
    return isinstance(error, RuntimeError) and any(text in str(error) for text in _TORCH_REFUSALS)


def parse_size(size: float | str) -> int:
    """Bytes in a size such as ``4_000_000``, ``"4GB"`` or ``"512 MiB"``."""
    n_bytes = size
    if isinstance(size, str):
        match = re.fullmatch(r"\s*(\d*\.?\d+)\s*([kmgt]i?)?b?\s*", size.lower())
        n_bytes = float(match[1]) * _UNITS[match[2] or ""] if match else 0
    if int(n_bytes) < 1:
        raise ValueError(
            "The 'memory_limit' parameter must be a positive number of bytes or a "
            f"size such as '4GB' or '512MiB'. Got {size!r} instead."
        )
    return int(n_bytes)


def process_headroom() -> int | None:
    """Bytes left for arrays under ``ulimit -v`` and ``ulimit -d``; None without a limit."""
    if not hasattr(psutil, "RLIMIT_AS"):
        return None
    process = psutil.Process()
    left = [
        limit - getattr(process.memory_info(), used)
        for kind, used in ((psutil.RLIMIT_AS, "vms"), (psutil.RLIMIT_DATA, "data"))
        if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY
    ]
    if not left:
        return None
    # A small job maps much less, and an earlier one may have mapped it all, so half is granted.
    reserve = _MAPPED_ONCE + _MAPPED_BY_A_THREAD * thread_count()
    return int(max(0, min(left) - reserve, min(left) // 2))


def free_memory(device: torch.device) -> int:
    """Bytes that can be allocated now, less a margin for everything else."""
    if device.type == "cuda":
        held = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        free = torch.cuda.mem_get_info(device)[0] + held
    else:
        limits = psutil.virtual_memory().available, container_headroom(), process_headroom()
        free = min(n_bytes for n_bytes in limits if n_bytes is not None)
    return int(0.9 * free)
