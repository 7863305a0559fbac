"""What the search tunes on when the data does not lie in memory."""

from typing import Any


def bounded_sample(
    X: Any, y: Any, params: dict[str, Any], seed: int
) -> tuple[Any, Any, dict[str, Any]]:
    """The rows to tune and cross-validate on, with their fit parameters.

    Data in memory comes back as the very same objects. Otherwise the search refits the
    winner on the original data.
    """
    return X, y, params
