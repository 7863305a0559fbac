"""The display of a search's descent."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from .._search import GradientKernelSearchCV
from .._validation import Chain
from .._validation.origins import numbered
from .drawing import Display, axes_for, label_of


def _names(search: Any, feature_names: Any) -> np.ndarray:
    if not isinstance(search, GradientKernelSearchCV):
        raise TypeError(
            "DescentDisplay takes a fitted GradientKernelSearchCV, but got "
            f"{type(search).__name__}, which keeps no history of a descent. Draw it with "
            "EffectDisplay, MetricDisplay or WarpDisplay."
        )
    check_is_fitted(search, "history_")
    n_features = len(search.feature_importances_)
    if feature_names is None and hasattr(search, "best_estimator_"):
        feature_names = Chain.of(search.best_estimator_).input_names()
    if feature_names is None:
        feature_names = numbered(n_features)
    if len(feature_names) != n_features:
        raise ValueError(
            f"feature_names has {len(feature_names)} names, but {n_features} columns "
            "reach the model."
        )
    return np.asarray(feature_names, dtype=object)


@dataclass(repr=False, eq=False, kw_only=True)
class DescentDisplay(Display):
    """The objective, alpha and the length scales against the step.

    Make one with `from_estimator`.

    Parameters
    ----------
    history : dict of arrays
        A search's `history_`.
    length_scales : ndarray of shape (n_steps, n_curves)
        Length scales in standardised units.
    names : array-like of shape (n_curves,)
        Their columns' names.

    Attributes
    ----------
    axes_ : ndarray of matplotlib Axes
        The three panels.
    figure_ : matplotlib Figure
        Their figure.
    """

    history: dict[str, np.ndarray]
    length_scales: np.ndarray
    names: Any

    @classmethod
    def from_estimator(
        cls, search: Any, *, feature_names: Any = None, max_features: int = 10, ax: Any = None
    ) -> "DescentDisplay":
        """Plot the descent of a fitted search.

        Parameters
        ----------
        search : GradientKernelSearchCV
            The fitted search. An `AutoFalkonRegressor` or `AutoFalkonClassifier` keeps no descent.
        feature_names : array-like of str, default=None
            Names for the columns that reach the model, in place of their own.
        max_features : int, default=10
            How many of the most important columns to draw.
        ax : array-like of 3 matplotlib Axes, default=None
            Where to draw; None makes a new figure.

        Returns
        -------
        display : DescentDisplay
            The drawn display.
        """
        names, scales = _names(search, feature_names), search._length_scales
        if scales.shape[1] == len(names):
            columns = np.argsort(-search.feature_importances_, kind="stable")[:max_features]
            names, scales = names[columns], scales[:, columns]
        else:
            names = np.array(["geometric mean"])
        return cls(history=search.history_, length_scales=scales, names=names).plot(ax)

    def _draw(self, ax: Any) -> None:
        self.axes_ = loss, alpha, scales = axes_for(ax, 3, (7, 7), nrows=3, sharex=True)
        self.figure_ = loss.figure
        steps = self.history["step"]
        marker = "o" if len(steps) == 1 else None
        loss.plot(steps, self.history["objective"], marker=marker)
        loss.set_ylabel("log of the loss")
        alpha.semilogy(steps, self.history["alpha"], marker=marker)
        alpha.set_ylabel("alpha")
        for curve, name in zip(self.length_scales.T, self.names, strict=True):
            scales.semilogy(steps, curve, marker=marker, label=label_of(name))
        scales.set(xlabel="step", ylabel="length scale")
        scales.legend(fontsize="small", loc="center left", bbox_to_anchor=(1, 0.5))
