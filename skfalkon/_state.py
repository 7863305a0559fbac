"""An estimator's state: kept whole when a fit fails, and versioned when it is saved."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ._runtime import own_torch_state

# Raise this when saved state changes its meaning, migrate in `_migrated`, and
# freeze new models beside the old ones in tests/saved.
FORMAT_VERSION = 6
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
        super().__setstate__(self._migrated(state, version))  # type: ignore[misc]

    @classmethod
    def _migrated(cls, state: dict[str, Any], version: int) -> dict[str, Any]:
        """State that was saved in format `version`, in the current format."""
        return state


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
def fitted_afresh(estimator: Any) -> Iterator[None]:
    """Remove the attributes of an earlier fit, and bring them back if the block fails."""
    with undone_on_failure(estimator):
        for name in [name for name in vars(estimator) if name.endswith("_")]:
            delattr(estimator, name)
        yield


@contextmanager
def all_or_nothing(estimator: Any) -> Iterator[None]:
    """Undo a failure, and keep the caller's torch modes out. Not for running their pipelines."""
    with undone_on_failure(estimator), own_torch_state():
        yield
