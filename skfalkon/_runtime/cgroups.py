"""The memory limits of Linux's control groups: containers, SLURM jobs and systemd units."""

import os
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

# For cgroups 2 and 1: the controller, which names its folder under the root; the files with the
# limit and the use; and the prefix of the statistics' keys.
_VERSIONS = (
    ("", "memory.max", "memory.current", ""),
    ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
)
# Version 1 writes "no limit" as a number close to 2⁶³.
_UNLIMITED = 2**62


def _read(file: str | Path) -> str:
    try:
        with open(file, "rb", buffering=0) as stream:
            return os.fsdecode(stream.read())
    except OSError:
        return ""


@lru_cache(maxsize=len(_VERSIONS))
def _groups(root: Path, controller: str, membership: str) -> list[str]:
    """The folders of this process's group and of its ancestors."""
    mount = root / controller
    entries = (line.split(":", 2) for line in membership.splitlines())
    path = next((e[2] for e in entries if len(e) == 3 and controller in e[1].split(",")), "")
    names = [name for name in path.split("/") if name not in ("", "..")]
    # A container may see only the lower part of the tree, while the path starts at its top.
    while names and not os.path.isdir(mount.joinpath(*names)):
        del names[0]
    return [str(mount.joinpath(*names[:depth])) for depth in range(len(names) + 1)]


def _headroom(
    group: str, is_top: bool, limit_file: str, usage_file: str, prefix: str
) -> int | None:
    with suppress(ValueError):  # A file is missing, or the limit is "max".
        limit = int(_read(f"{group}/{limit_file}"))
        if limit >= _UNLIMITED and not is_top:
            return None  # The statistics are slow to read.
        words = _read(f"{group}/memory.stat").split()
        statistics = dict(zip(words[::2], words[1::2], strict=False))
        # Version 1 also tells the limit of ancestors that a container cannot see.
        limit = min(limit, int(statistics.get("hierarchical_memory_limit", limit)))
        if limit < _UNLIMITED:
            # Cached files give way, a memory map that was just read among them.
            keys = f"{prefix}active_file", f"{prefix}inactive_file"
            cached = sum(int(statistics.get(key, 0)) for key in keys)
            return max(0, limit - int(_read(f"{group}/{usage_file}")) + cached)
    return None


def container_headroom(
    root: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")
) -> int | None:
    """The fewest bytes left to this process's group or an ancestor; None without a limit."""
    listed = _read(membership)
    headrooms = (
        _headroom(group, depth == 0, *files)
        for controller, *files in _VERSIONS
        for depth, group in enumerate(_groups(root, controller, listed))
    )
    return min((n_bytes for n_bytes in headrooms if n_bytes is not None), default=None)
