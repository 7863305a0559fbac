"""Turns the `device` parameter into torch devices that are known to work."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cache

import torch

from .threads import Item, Result, thread_map

CPU = torch.device("cpu")
DeviceSpec = str | torch.device | Sequence[str | torch.device]


def _has_gpu() -> bool:
    """Whether torch finds a GPU. It also counts those whose driver it cannot work with."""
    if torch.cuda.is_available():
        return True
    with warnings.catch_warnings():
        # torch says this where the driver's libraries are installed without a GPU.
        warnings.filterwarnings("ignore", "Can't initialize NVML")
        return torch.cuda.device_count() > 0


def _explain(error: Exception, device: torch.device) -> str:
    """The cause of an error from a first operation on a GPU, and its remedy."""
    message = str(error).strip().partition("\n")[0].rstrip(".")
    if "no kernel image" in message:
        capability = torch.cuda.get_device_capability(device)
        # The builds for CUDA 12.8 and later have dropped cards from before the T4.
        build = "for CUDA 12.6 or earlier" if capability < (7, 5) else "for a later CUDA"
        return (
            f"torch {torch.__version__} has no code for the {torch.cuda.get_device_name(device)}, "
            f"of compute capability {capability[0]}.{capability[1]}. Install a build of torch "
            f"{build}, or choose another GPU, such as a T4."
        )
    remedy = "Install a build of torch that matches the GPU's driver, or update the driver."
    if "out of memory" in message or "busy" in message:
        remedy = "End the other programs that hold the GPU."
    elif "forked" in message:
        remedy = "Start the workers that way, or with joblib."
    elif "device-side assert" in message or "illegal" in message:
        remedy = "An earlier error has spoilt this process's use of the GPU, so restart Python."
    return f'torch {torch.__version__} fails on it with "{message}". {remedy}'


def _fault_of(device: torch.device) -> str | None:
    """Why a real operation does not work there, and the remedy; None if it works."""
    if device.type == "cpu":
        return None
    if not _has_gpu():
        if torch.backends.cuda.is_built():
            return "torch finds no GPU. Check the driver, and CUDA_VISIBLE_DEVICES."
        return f"torch {torch.__version__} is built without CUDA. Install a build that has it."
    if (device.index or 0) >= (count := torch.cuda.device_count()):
        return f"the last GPU that torch finds is 'cuda:{count - 1}'."
    try:
        torch.ones(2, device=device).sum().item()
    except (RuntimeError, AssertionError, torch.cuda.DeferredCudaCallError) as error:
        return _explain(error, device)
    return None


@cache
def _warn_once(fault: str) -> None:
    """A tuning resolves its device for each of hundreds of fits."""
    message = f"The GPU cannot be used, so the CPU takes over: {fault}"
    warnings.warn(f"{message} Set device='cpu' to silence this.", stacklevel=2)


def _automatic_device() -> str:
    if not _has_gpu():
        return "cpu"
    if fault := _fault_of(torch.device("cuda")):
        _warn_once(fault)
    return "cpu" if fault else "cuda"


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
    if fault := _fault_of(device):
        raise ValueError(
            f"device={str(name)!r} is not available: {fault} Use device='auto' or 'cpu' "
            "to do without it."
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
        spec = _automatic_device()
    names = [spec] if isinstance(spec, str | torch.device) else list(spec)
    if not names:
        raise ValueError("The 'device' list is empty. Name a device, or use 'auto'.")
    return tuple(_resolve_one(name) for name in names)


def current_device(device: torch.device) -> AbstractContextManager[object]:
    """Make a device the current one, which is where Triton and KeOps launch."""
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
