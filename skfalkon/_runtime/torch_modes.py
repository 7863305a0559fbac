"""Keeps the caller's torch modes out of a computation."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def own_torch_state() -> Iterator[None]:
    """Shield a computation from the caller's gradient, inference and autocast modes."""
    with torch.inference_mode(False), torch.no_grad(), torch.autocast("cpu", enabled=False):
        if torch.is_autocast_enabled():
            with torch.autocast("cuda", enabled=False):
                yield
        else:
            yield
