"""How much memory a device has to spare."""

import re
from pathlib import Path

import psutil
import torch

_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}
_UNITS |= {"ki": 2**10, "mi": 2**20, "gi": 2**30, "ti": 2**40}
# For cgroups 2 and 1: the limit, the use, and the prefix of the statistics' keys.
_CGROUP_FILES = (
    ("memory.max", "memory.current", ""),
    ("memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes", "total_"),
)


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


def container_headroom(root: Path = Path("/sys/fs/cgroup")) -> int | None:
    """Bytes left under the container's limit, or None if there is no limit."""
    for limit_file, usage_file, prefix in _CGROUP_FILES:
        try:
            limit = int((root / limit_file).read_text())
            usage = int((root / usage_file).read_text())
            words = (root / usage_file).with_name("memory.stat").read_text().split()
        except (OSError, ValueError):
            continue
        statistics = dict(zip(words[::2], words[1::2], strict=False))
        # Cached files give way, a memory map that was just read among them.
        cached = sum(int(statistics.get(f"{prefix}{k}_file", 0)) for k in ("active", "inactive"))
        return max(0, limit - usage + cached)
    return None


def free_memory(device: torch.device) -> int:
    """Bytes that can be allocated now, less a margin for everything else."""
    if device.type == "cuda":
        held = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        free = torch.cuda.mem_get_info(device)[0] + held
    else:
        free = psutil.virtual_memory().available
        if (headroom := container_headroom()) is not None:
            free = min(free, headroom)
    return int(0.9 * free)
