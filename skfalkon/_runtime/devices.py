"""Turns the `device` parameter into torch devices that are known to work."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext

import torch

from .threads import Item, Result, thread_map

CPU = torch.device("cpu")
DeviceSpec = str | torch.device | Sequence[str | torch.device]


def is_usable(device: torch.device) -> bool:
    """Whether a real operation works there: a driver can be present and broken."""
    if device.type == "cpu":
        return True
    if not torch.cuda.is_available():
        return False
    try:
        return bool(torch.ones(2, device=device).sum() == 2)
    except (RuntimeError, AssertionError):
        return False


def _resolve_one(name: str | torch.device) -> torch.device:
    try:
        device = torch.device(name) if isinstance(name, str | torch.device) else None
    except RuntimeError:
        device = None
    if device is not None and device.type == "mps":
        raise ValueError(
            "device='mps' cannot be used: the solver needs float64, which Apple's "
            "MPS lacks. Use device='cpu'."
        )
    if device is None or device.type not in ("cpu", "cuda"):
        raise ValueError(
            "The 'device' parameter must be 'auto', 'cpu', 'cuda', 'cuda:<index>' or "
            f"a list of devices. Got {name!r} instead."
        )
    if not is_usable(device):
        raise ValueError(
            f"device={str(name)!r} is not available: torch {torch.__version__} sees "
            f"{torch.cuda.device_count()} CUDA devices. Use device='auto' or 'cpu', "
            "or install a build of torch that matches the GPU's driver."
        )
    if device.type == "cpu":
        return CPU
    if device.index is None:
        return torch.device("cuda", torch.cuda.current_device())
    return device


def resolve_devices(spec: DeviceSpec, home: torch.device | None = None) -> tuple[torch.device, ...]:
    """The devices that share the rows; the first also holds the solver's state.

    `home` is the GPU that the rows lie on, which is taken if `spec` leaves the choice open.
    """
    if home is not None and isinstance(spec, str) and spec in ("auto", "cuda"):
        return (home,)
    if isinstance(spec, str) and spec == "auto":
        spec = "cuda" if is_usable(torch.device("cuda")) else "cpu"
    names = [spec] if isinstance(spec, str | torch.device) else list(spec)
    if not names:
        raise ValueError("The 'device' list is empty. Name a device, or use 'auto'.")
    return tuple(_resolve_one(name) for name in names)


def current_device(device: torch.device) -> AbstractContextManager[object]:
    """Make a device the current one, which is where Triton launches."""
    return nullcontext() if device.type == "cpu" else torch.cuda.device(device)


@contextmanager
def current_stream(stream: torch.cuda.Stream) -> Iterator[None]:
    """Make a stream, and its device, the current ones.

    On leaving, torch selects the earlier stream's device. Were that GPU 0, a fit on another
    GPU would open a context there, which takes hundreds of megabytes.
    """
    with torch.cuda.device(stream.device), torch.cuda.stream(stream):
        yield


def release_memory(devices: Sequence[torch.device]) -> None:
    """Hand the memory that torch keeps for reuse back to the driver, for other processes."""
    for device in devices:
        if device.type == "cuda":
            with torch.cuda.device(device):
                torch.cuda.empty_cache()


def exact_dtype(dtype: torch.dtype, device: torch.device) -> torch.dtype:
    """A type in which torch's matrix products there have at least the digits of `dtype`.

    The caller may have let float32 products round to TF32 or bfloat16, which ruins squared
    distances. Those switches belong to the whole process, so they are read and never set.
    """
    if dtype != torch.float32:
        return dtype
    if device.type == "cpu":
        newer = getattr(getattr(torch.backends.mkldnn, "matmul", None), "fp32_precision", None)
        precision = torch.get_float32_matmul_precision() if newer is None else newer
        return torch.float64 if precision in ("bf16", "tf32", "medium") else dtype
    matmul = torch.backends.cuda.matmul
    # From torch 2.9 the older flag may raise once the newer one has been set.
    newer = getattr(matmul, "fp32_precision", None)
    rounds = matmul.allow_tf32 if newer is None else newer == "tf32"
    return torch.float64 if rounds and torch.cuda.get_device_capability(device) >= (8, 0) else dtype


def device_map(
    function: Callable[[Item], Result], tasks: Sequence[Item], devices: Sequence[torch.device]
) -> list[Result]:
    """Map on one thread for each distinct device; one task on a CPU already uses every core."""
    distinct = set(devices)
    if len(distinct) == 1:
        return [function(task) for task in tasks]
    streams = [torch.cuda.current_stream(device) for device in distinct if device.type == "cuda"]

    def run(task: Item) -> Result:
        # A new thread starts on the default streams, which would not wait for the caller's.
        with ExitStack() as stack, torch.no_grad():
            for stream in streams:
                stack.enter_context(current_stream(stream))
            return function(task)

    return thread_map(run, tasks, len(distinct))
