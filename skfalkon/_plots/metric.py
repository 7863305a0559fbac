"""The display of the columns' importances and of the learned metric."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .drawing import Display, axes_for, label_of
from .learned import Learned, learned_by

# In inches: a row of the heat map, and a letter of a label.
_ROW, _LETTER = 0.27, 0.08
# An entry under this share of the largest would be drawn as white, so it counts as zero.
_FAINTEST = 1e-3


def _by_input(learned: Learned, names: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """The metric between these inputs, and whether each has a value that gives it a direction."""
    blocks = [learned.inputs[name] for name in names]
    values = [[j for j in block if learned.origins[j].is_value] for block in blocks]
    signed, metric = np.array(list(map(bool, values))), learned.metric
    if metric.ndim == 1:
        return np.diag([metric[block].sum() for block in blocks]), signed
    result = np.array([[np.linalg.norm(metric[np.ix_(a, b)]) for b in blocks] for a in blocks])
    first = [own[0] for own in values if own]
    result[np.ix_(signed, signed)] *= np.where(metric[np.ix_(first, first)] < 0, -1, 1)
    np.fill_diagonal(result, [metric[block, block].sum() for block in blocks])
    return result, signed


@dataclass(repr=False, eq=False, kw_only=True)
class MetricDisplay(Display):
    """The importance of each input column, and the learned metric as a heat map.

    Make one with `from_estimator`. A metric that has only a diagonal is not drawn.

    Where preprocessing makes several columns of one, they are shown as that one. Its entry on
    the diagonal is the sum of theirs, and an entry off it is the root of their sum of squares.
    That has the sign of the entry between the two values, or is grey if either is a category.

    Parameters
    ----------
    importances : ndarray of shape (n_features,)
        Each column's importance.
    metric : ndarray of shape (n_features, n_features)
        Gamma, in standardised units.
    names : array-like of shape (n_features,)
        The columns' names.
    signed : ndarray of bool of shape (n_features,), default=None
        Whether the signs of a column's entries have a meaning. None is all of them.

    Attributes
    ----------
    axes_ : ndarray of matplotlib Axes
        The two panels. The second is hidden if there is no heat map.
    figure_ : matplotlib Figure
        Their figure.
    """

    importances: np.ndarray
    metric: np.ndarray
    names: Any
    signed: np.ndarray | None = None

    @classmethod
    def from_estimator(
        cls, search: Any, *, feature_names: Any = None, max_features: int = 20, ax: Any = None
    ) -> "MetricDisplay":
        """Plot the metric of a fitted model, the most important columns first.

        Parameters
        ----------
        search : estimator
            A fitted `GradientKernelSearchCV`, `AutoFalkonRegressor`, `AutoFalkonClassifier` or
            Falkon estimator, or a pipeline that ends in one. A blend shows its
            `feature_importances_`, and the weighted mean of its models' metrics, each scaled so
            that its diagonal sums to 1. The others show shares of the metric.
        feature_names : array-like of str, default=None
            Names for the input columns, in place of their own.
        max_features : int, default=20
            How many of the most important columns to draw.
        ax : array-like of 2 matplotlib Axes, default=None
            Where to draw; None makes a new figure.

        Returns
        -------
        display : MetricDisplay
            The drawn display.
        """
        learned = learned_by(search, feature_names)
        leading = list(learned.importances)[:max_features]
        metric, signed = _by_input(learned, leading)
        return cls(
            importances=np.array([learned.importances[name] for name in leading]),
            metric=metric,
            names=np.array(leading, dtype=object),
            signed=signed,
        ).plot(ax)

    def _draw(self, ax: Any) -> None:
        labels, places = list(map(label_of, self.names)), np.arange(len(self.names))
        side, margin = max(3.2, _ROW * len(labels)), _LETTER * max(map(len, labels))
        sizes = np.abs(self.metric)
        has_matrix = (sizes - np.diag(sizes.diagonal())).max() > _FAINTEST * sizes.max()
        size = (
            (margin + side + 4.5, margin + side + 0.3) if has_matrix else (margin + 4, side + 0.3)
        )
        layout = {"ncols": 2, "sharey": True, "width_ratios": [3, side]}
        self.axes_ = bars, heat = axes_for(ax, 2, size, **layout)
        self.figure_ = bars.figure
        bars.barh(places, self.importances)
        bars.set_xlabel("importance")
        heat.set_visible(has_matrix)
        if has_matrix:
            self._draw_metric(heat)
            heat.set_xticks(places, labels, rotation=90)
        elif ax is None:
            for axes in self.axes_:
                axes.set_subplotspec(self.figure_.add_gridspec()[0])
        for axes in self.axes_:
            axes.set_yticks(places, labels)
            axes.set_ylim(len(labels) - 0.5, -0.5)
        if ax is not None:  # Its size was not chosen for these labels, so they must adapt.
            points = 72 * min(heat.bbox.size) / self.figure_.dpi / len(labels)
            for axis in bars.yaxis, heat.xaxis, heat.yaxis:
                axis.set_tick_params(labelsize=min(10, 0.6 * points))

    def _draw_metric(self, heat: Any) -> None:
        from matplotlib.colors import FuncNorm, PowerNorm

        # Colours follow the root, or one strong column would leave all the others white.
        limit = np.abs(self.metric).max() or 1.0
        root = (lambda x: np.sign(x) * np.abs(x) ** 0.5), (lambda x: x * np.abs(x))
        image = heat.imshow(self.metric, "RdBu_r", FuncNorm(root, -limit, limit), aspect="auto")
        label = "gamma, standardised"
        signed = np.ones(len(self.metric), bool) if self.signed is None else self.signed
        coloured = np.outer(signed, signed) | np.eye(len(signed), dtype=bool) | (self.metric == 0)
        if not coloured.all():
            sizes = np.ma.array(self.metric, mask=coloured)
            heat.imshow(sizes, "Greys", PowerNorm(0.5, 0, limit), aspect="auto")
            label += " (grey has no sign)"
        ticks = limit * np.array([-1, -0.25, 0, 0.25, 1])
        self.figure_.colorbar(image, ax=heat, label=label, ticks=ticks, format="%.2g")
