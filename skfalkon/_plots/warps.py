"""The display of the learned warps."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import check_scalar

from .._model.link import Curve
from .drawing import Display, fit_axis_to, label_of, panels_for
from .learned import Learned, learned_by

# A piece of a warp is straight in the model's units, but may bend in the column's own.
_POINTS_IN_A_PIECE = 4


def _curves(learned: Learned, column: int) -> tuple[np.ndarray, np.ndarray] | None:
    """Values of a column, and each model's images of them from 0 to 1. None if it has no warp."""
    pairs = [model.warp_[column] if model.warp_ else None for model in learned.models]
    if not any(pairs):
        return None
    knots = np.unique(np.concatenate([pair[0] for pair in pairs if pair]))
    steps = np.linspace(0, len(knots) - 1, _POINTS_IN_A_PIECE * (len(knots) - 1) + 1)
    values = np.interp(steps, np.arange(len(knots)), knots)
    images = np.array([Curve(*pair)(values) if pair else values for pair in pairs])
    images -= images[:, :1]
    images /= np.where(images[:, -1:] > 0, images[:, -1:], 1)
    return learned.origins[column].in_own_units(values), images


def _axis_name(learned: Learned, column: int) -> str:
    origin = learned.origins[column]
    if origin.inverses is None:
        return f"{origin.name} (encoded)"
    return f"{origin.name} (seconds)" if origin.kind == "duration" else origin.name


@dataclass(repr=False, eq=False, kw_only=True)
class WarpDisplay(Display):
    """The learned warps of the most important columns, in the columns' own units.

    Make one with `from_estimator`.

    Where a curve is steep, the model tells close values apart. Where it is flat, it treats them
    alike. A warp always rises: it shows where a column matters, and `EffectDisplay` shows which
    way it moves the prediction. Read more in the :doc:`user guide </explaining>`.

    Parameters
    ----------
    values : list of ndarray of shape (n_points,)
        For each panel, increasing numbers or dates.
    images : list of ndarray of shape (n_models, n_points)
        For each panel, what each model's warp makes of them, scaled to run from 0 to 1.
    names : array-like of shape (n_panels,)
        The columns' names.
    labels : array-like of shape (n_models,), default=None
        The models' names, for a legend.

    Attributes
    ----------
    axes_ : ndarray of matplotlib Axes
        The panels.
    figure_ : matplotlib Figure
        Their figure.
    """

    values: list[np.ndarray]
    images: list[np.ndarray]
    names: Any
    labels: Any = None

    @classmethod
    def from_estimator(
        cls, estimator: Any, *, feature_names: Any = None, max_features: int = 6, ax: Any = None
    ) -> "WarpDisplay":
        """Plot the warps of a fitted model's numbers, dates and durations.

        `TableEncoder` and scikit-learn's scalers are undone. After any other step, an axis is
        in the units that reach the model, and is marked "encoded".

        Parameters
        ----------
        estimator : estimator
            A fitted `AutoFalkonRegressor`, `AutoFalkonClassifier`, `GradientKernelSearchCV` or
            Falkon estimator, or a pipeline that ends in one. A blend has a curve for each model.
        feature_names : array-like of str, default=None
            Names for the input columns, in place of their own.
        max_features : int, default=6
            How many of the most important warped columns to draw.
        ax : array-like of matplotlib Axes, default=None
            Where to draw, one for each panel; None makes a new figure.

        Returns
        -------
        display : WarpDisplay
            The drawn display.
        """
        check_scalar(max_features, "max_features", Integral, min_val=1)
        learned = learned_by(estimator, feature_names).with_models()
        panels = [
            (*curves, _axis_name(learned, column))
            for name in learned.importances
            for column in learned.inputs[name]
            if learned.origins[column].is_value and (curves := _curves(learned, column))
        ]
        if not panels:
            raise ValueError(
                f"This {type(estimator).__name__} has no warps of numbers, dates or durations to "
                "show. AutoFalkonRegressor and AutoFalkonClassifier learn one for each such "
                "column of 3 or more values, unless the table is very wide. A search does with "
                'learn=["gamma", "alpha", "warp"], unless its untuned candidate wins.'
            )
        values, images, names = map(list, zip(*panels[:max_features], strict=True))
        pairs = zip(learned.models, learned.weights, strict=True)
        labels = [f"{model.kernel}, weight {weight:.2f}" for model, weight in pairs]
        legend = labels if len(labels) > 1 else None
        return cls(values=values, images=images, names=names, labels=legend).plot(ax)

    def _draw(self, ax: Any) -> None:
        self.axes_ = panels_for(ax, len(self.names), "place on the model's scale")
        self.figure_ = self.axes_[0].figure
        panels = zip(self.axes_, self.values, self.images, self.names, strict=True)
        for axes, values, images, name in panels:
            lines = axes.plot(values, np.transpose(images))
            axes.set(xlabel=label_of(name), yticks=[0, 0.5, 1])
            fit_axis_to(axes, np.asarray(values))
        if ax is None:
            title = (
                "Steep where the model tells values apart.\nThis is not the effect on predictions."
            )
            self.figure_.suptitle(title, fontsize="medium")
        if self.labels is not None:
            self.axes_[0].legend(lines, self.labels, fontsize="small")
