"""The rows that a search or a table estimator tunes on, with all that is known of each."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .._compat import take_params, take_rows
from .._data.structure import Structure
from .._tables import copies_in


@dataclass(frozen=True, kw_only=True)
class Dataset(Structure):
    """X and y in any container. As a `Structure`, it splits itself."""

    X: Any
    y: Any
    #: How much each row counts in a loss.
    weights: Any = None
    #: What a search's caller passed on to the estimator's `fit`, and what only the scorer needs.
    fit_params: dict[str, Any] = field(default_factory=dict)
    score_params: dict[str, Any] = field(default_factory=dict)

    @property
    def given_y(self) -> np.ndarray:
        """A table estimator may fit other targets and weights than it was given."""
        return np.asarray(self.score_params.get("y", self.y))

    @property
    def given_weights(self) -> np.ndarray | None:
        return self.score_params.get("sample_weight")

    def with_copies(self) -> "Dataset":
        """The same rows, after a search for the copies among them."""
        return replace(self, copies=copies_in(self.X, self.y))

    def take(self, rows: np.ndarray) -> "Dataset":
        """A copy of these rows."""
        return Dataset(
            **vars(super().take(rows)),
            X=take_rows(self.X, rows),
            y=take_rows(self.y, rows),
            **take_params(self.X, {"weights": self.weights}, rows),
            fit_params=take_params(self.X, self.fit_params, rows),
            score_params=take_params(self.X, self.score_params, rows),
        )

    def copy(self) -> "Dataset":
        """The rows for a caller's pipeline, whose steps may change them in place."""
        return self.take(np.arange(self.n_rows))
