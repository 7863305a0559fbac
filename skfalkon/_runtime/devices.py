"""Turns the `device` parameter into torch devices that are known to work."""

from collections.abc import Sequence

import torch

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


def resolve_devices(spec: DeviceSpec) -> tuple[torch.device, ...]:
    """The devices that share the rows; the first also holds the solver's state."""
    if isinstance(spec, str) and spec == "auto":
        spec = "cuda" if is_usable(torch.device("cuda")) else "cpu"
    names = [spec] if isinstance(spec, str | torch.device) else list(spec)
    if not names:
        raise ValueError("The 'device' list is empty. Name a device, or use 'auto'.")
    return tuple(_resolve_one(name) for name in names)
