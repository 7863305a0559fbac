"""Pictures of a fitted search, in the manner of scikit-learn's displays."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from .wrappers import input_names


def _axes(ax: Any, count: int, size: tuple[float, float], **layout: Any) -> np.ndarray:
    try:
        import matplotlib.pyplot as plt
    except ImportError as error:
        raise ImportError("Plotting needs matplotlib: pip install matplotlib") from error
    if ax is None:
        ax = plt.subplots(figsize=size, layout="constrained", **layout)[1]
    axes = np.ravel(ax)
    if len(axes) != count:
        raise ValueError(f"ax must hold {count} axes, one for each panel. Got {len(axes)}.")
    return axes


def _names(search: Any, feature_names: Any) -> np.ndarray:
    check_is_fitted(search, "history_")
    n_features = len(search.feature_importances_)
    if feature_names is None and hasattr(search, "best_estimator_"):
        feature_names = input_names(search.best_estimator_)
    if feature_names is None:
        feature_names = [f"x{column}" for column in range(n_features)]
    if len(feature_names) != n_features:
        raise ValueError(
            f"feature_names has {len(feature_names)} names, but {n_features} columns "
            "reach the model."
        )
    return np.asarray(feature_names, dtype=object)


def _leading(importances: np.ndarray, max_features: int) -> np.ndarray:
    return np.argsort(-importances, kind="stable")[:max_features]


class DescentDisplay:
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

    def __init__(
        self, *, history: dict[str, np.ndarray], length_scales: np.ndarray, names: Any
    ) -> None:
        self.history = history
        self.length_scales = length_scales
        self.names = names

    @classmethod
    def from_estimator(
        cls, search: Any, *, feature_names: Any = None, max_features: int = 10, ax: Any = None
    ) -> "DescentDisplay":
        """Plot the descent of a fitted search.

        Parameters
        ----------
        search : GradientKernelSearchCV
            The fitted search.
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
            columns = _leading(search.feature_importances_, max_features)
            names, scales = names[columns], scales[:, columns]
        else:
            names = np.array(["geometric mean"])
        return cls(history=search.history_, length_scales=scales, names=names).plot(ax)

    def plot(self, ax: Any = None) -> "DescentDisplay":
        """Draw the three panels.

        Parameters
        ----------
        ax : array-like of 3 matplotlib Axes, default=None
            Where to draw; None makes a new figure.

        Returns
        -------
        display : DescentDisplay
            This display.
        """
        self.axes_ = loss, alpha, scales = _axes(ax, 3, (7, 7), nrows=3, sharex=True)
        self.figure_ = loss.figure
        steps = self.history["step"]
        marker = "o" if len(steps) == 1 else None
        loss.plot(steps, self.history["objective"], marker=marker)
        loss.set_ylabel("log of the loss")
        alpha.semilogy(steps, self.history["alpha"], marker=marker)
        alpha.set_ylabel("alpha")
        for curve, name in zip(self.length_scales.T, self.names, strict=True):
            scales.semilogy(steps, curve, marker=marker, label=name)
        scales.set(xlabel="step", ylabel="length scale")
        scales.legend(fontsize="small", loc="center left", bbox_to_anchor=(1, 0.5))
        return self


class MetricDisplay:
    """The importance of each column, and the learned metric as a heat map.

    Make one with `from_estimator`.

    Parameters
    ----------
    importances : ndarray of shape (n_features,)
        Each column's share of the metric.
    metric : ndarray of shape (n_features, n_features)
        Gamma, in standardised units.
    names : array-like of shape (n_features,)
        The columns' names.

    Attributes
    ----------
    axes_ : ndarray of matplotlib Axes
        The two panels.
    figure_ : matplotlib Figure
        Their figure.
    """

    def __init__(self, *, importances: np.ndarray, metric: np.ndarray, names: Any) -> None:
        self.importances = importances
        self.metric = metric
        self.names = names

    @classmethod
    def from_estimator(
        cls, search: Any, *, feature_names: Any = None, max_features: int = 20, ax: Any = None
    ) -> "MetricDisplay":
        """Plot the metric of a fitted search, the most important columns first.

        Parameters
        ----------
        search : GradientKernelSearchCV
            The fitted search.
        feature_names : array-like of str, default=None
            Names for the columns that reach the model, in place of their own.
        max_features : int, default=20
            How many of the most important columns to draw.
        ax : array-like of 2 matplotlib Axes, default=None
            Where to draw; None makes a new figure.

        Returns
        -------
        display : MetricDisplay
            The drawn display.
        """
        names, metric = _names(search, feature_names), search._metric
        columns = _leading(search.feature_importances_, max_features)
        metric = metric[np.ix_(columns, columns)] if metric.ndim == 2 else np.diag(metric[columns])
        importances = search.feature_importances_[columns]
        return cls(importances=importances, metric=metric, names=names[columns]).plot(ax)

    def plot(self, ax: Any = None) -> "MetricDisplay":
        """Draw the two panels.

        Parameters
        ----------
        ax : array-like of 2 matplotlib Axes, default=None
            Where to draw; None makes a new figure.

        Returns
        -------
        display : MetricDisplay
            This display.
        """
        self.axes_ = bars, heat = _axes(ax, 2, (11, 4.5), ncols=2)
        self.figure_ = bars.figure
        places = np.arange(len(self.names))
        bars.barh(places, self.importances, tick_label=self.names)
        bars.invert_yaxis()
        bars.set_xlabel("importance")
        limit = np.abs(self.metric).max()
        image = heat.imshow(self.metric, cmap="RdBu_r", vmin=-limit, vmax=limit)
        heat.set_xticks(places, self.names, rotation=90)
        heat.set_yticks(places, self.names)
        self.figure_.colorbar(image, ax=heat, label="gamma, standardised")
        return self
