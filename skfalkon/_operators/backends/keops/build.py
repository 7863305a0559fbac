"""Loads KeOps and compiles its formulas, one process at a time.

KeOps shares a build folder among all processes and does not lock it, so workers that
start together would load each other's half-written libraries and index files.
"""

import atexit
import fcntl
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ...._runtime.devices import current_device, release_memory
from ...._runtime.forks import RenewedLock

# KeOps keeps the arguments of a call in objects that threads share.
_one_call = RenewedLock()
_compiled: dict[tuple[Any, ...], Any] = {}


def _lock_builds() -> int:
    """Wait for the other processes. Closing the returned descriptor lets them go on."""
    folder = Path(os.environ.get("KEOPS_CACHE_FOLDER") or Path.home() / ".cache")
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder / "skfalkon-keops.lock", os.O_CREAT | os.O_RDWR, 0o666)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    return descriptor


@contextmanager
def _building() -> Iterator[None]:
    descriptor = _lock_builds()
    try:
        yield
    finally:
        # Closing alone would leave it locked while a forked child has the descriptor too.
        fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)


@cache
def _lock_until_exit() -> None:
    # Cached, because a second lock would wait for the first.
    with suppress(OSError):
        _lock_builds()


@cache
def load() -> Any:
    """The `pykeops` module, whose import compiles too."""
    with _building():
        import pykeops.torch
    # KeOps rewrites its index files at exit. Handlers run in reverse, so this one is earlier.
    atexit.register(_lock_until_exit)
    return pykeops


def _run_again(routine: Any, tensors: list[Tensor], options: dict[str, Any]) -> Tensor:
    """Call a routine that has worked before, so that a CUDA error means a lack of memory.

    KeOps has one message for every such error, and allocates outside of torch's cache.
    """
    try:
        result: Tensor = routine(*tensors, **options)
    except RuntimeError as error:
        if "[KeOps] Cuda error" not in str(error):
            raise
        release_memory([tensors[0].device])
        raise torch.cuda.OutOfMemoryError("KeOps ran out of memory.") from error
    return result


def reduce(formula: str, aliases: Sequence[str], scheme: str, tensors: list[Tensor]) -> Tensor:
    """Sum a formula over its `Vj` variables."""
    pykeops, device = load(), tensors[0].device
    key = formula, *aliases, scheme, device, tensors[0].dtype
    options = {"backend": scheme, "device_id": -1 if device.type == "cpu" else device.index}
    if device.type != "cpu":
        # KeOps works on the default stream, which does not wait for the others.
        torch.cuda.current_stream(device).synchronize()
    # Unless its device is the current one already, KeOps makes it so, and leaves it so.
    with _one_call(), current_device(device):
        if key in _compiled:
            return _run_again(_compiled[key], tensors, options)
        verbose = pykeops.verbose
        pykeops.set_verbose(False)
        try:
            with _building():
                routine = pykeops.torch.Genred(formula, list(aliases), "Sum", axis=1)
                result: Tensor = routine(*tensors, **options)
        finally:
            pykeops.set_verbose(verbose)
        _compiled[key] = routine
        return result
