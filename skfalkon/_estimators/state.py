"""An estimator's state: kept whole when a fit fails, and versioned when it is saved."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

# Raise this when saved state changes its meaning, migrate in `__setstate__`, and
# freeze new models beside the old ones in tests/saved.
FORMAT_VERSION = 1
_VERSION_KEY = "_skfalkon_format"


class VersionedState:
    """Marks pickled state with its format, and refuses a format from the future."""

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()  # type: ignore[misc]
        return {**state, _VERSION_KEY: FORMAT_VERSION}  # type: ignore[dict-item]

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        version = state.pop(_VERSION_KEY, FORMAT_VERSION)
        if version > FORMAT_VERSION:
            raise ValueError(
                f"This {type(self).__name__} was saved in format {version}, but this "
                f"release of skfalkon reads formats up to {FORMAT_VERSION}. "
                "Upgrade skfalkon to open it."
            )
        super().__setstate__(state)  # type: ignore[misc]


@contextmanager
def own_torch_state() -> Iterator[None]:
    """Shield a computation from the caller's gradient, inference and autocast modes."""
    with torch.inference_mode(False), torch.no_grad(), torch.autocast("cpu", enabled=False):
        if torch.is_autocast_enabled():
            with torch.autocast("cuda", enabled=False):
                yield
        else:
            yield


@contextmanager
def undone_on_failure(estimator: Any) -> Iterator[None]:
    """If the block fails or is interrupted, leave the estimator as it was."""
    before = dict(vars(estimator))
    try:
        yield
    except BaseException:
        vars(estimator).clear()
        vars(estimator).update(before)
        raise


@contextmanager
def all_or_nothing(estimator: Any) -> Iterator[None]:
    """Both of those, for a block that runs no pipeline step of the caller's."""
    with undone_on_failure(estimator), own_torch_state():
        yield
