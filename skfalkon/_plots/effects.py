"""The display of how each input column moves the prediction."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import compress
from numbers import Integral
from typing import Any

import narwhals.stable.v1 as nw
import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.base import is_classifier
from sklearn.utils import check_scalar

from .._compat import take_rows
from .._dask import is_dask
from .._tables import TableEncoder, as_frame, codings_of
from .._tables.columns import Column, read_table
from .._tables.kinds import Coding, fit_column
from .._validation import Chain
from .._validation.folds import quietly
from .._validation.origins import input_origins, numbered
from .drawing import Display, fit_axis_to, label_of, panels_for
from .learned import learned_by
from .sweeps import AVERAGED_ROWS, Sweep, spread_over, sweeps_of

# A weekday or an hour gets a panel if it moves the prediction by this share of the largest effect.
_LEAST_CYCLE = 0.05
# There are as many colours. Of more classes or targets, those that move most are drawn.
_MOST_LINES = 10
# Only half of a curve's points follow the rows, so this share is below a skewed column's median.
_BELOW_MEDIAN = 0.3
# So many letters fit along the side of a panel.
_LETTERS_ACROSS = 34


def _columns(estimator: Any, X: Any) -> dict[str, tuple[int, Column]]:
    """For the name of each of the estimator's inputs, its place in X and its cells."""
    table, names = read_table(X), [origin.name for origin in input_origins(estimator)]
    found = {column.name: (place, column) for place, column in enumerate(table.columns)}
    if found.keys() >= set(names):
        return {name: found[name] for name in names or found}
    if len(found) != len(names) or numbered(len(names)) not in (names, list(found)):
        lacking = [name for name in names if name not in found]
        raise ValueError(
            f"X lacks {lacking[:10]}. Give the columns that the estimator was fitted on."
        )
    return dict(zip(names, found.values(), strict=True))


def _codings(estimator: Any, names: list[str]) -> dict[str, Coding]:
    """How the estimator reads its inputs, if it begins with a `TableEncoder`."""
    chain = Chain.of(getattr(estimator, "best_estimator_", estimator))
    first = chain.front[0][0] if chain.front else getattr(chain.model, "encoder_", None)
    if not isinstance(first, TableEncoder) or "sparse" in first.schema_:
        return {}
    return dict(zip(names, codings_of(first)[0], strict=True))


def _mixed(X: Any, rows: np.ndarray, place: int, donors: np.ndarray) -> Any:
    """These rows of X, with the cells of one column from the donors."""
    if isinstance(X, nw.DataFrame):
        return X[rows].with_columns(X[X.columns[place]][donors]).to_native()
    mixed = take_rows(X, rows).copy()
    if isinstance(X, pd.DataFrame):
        mixed.isetitem(place, X.iloc[donors, place].array)
        return mixed.reset_index(drop=True)
    mixed[:, place] = X[donors, place]
    return mixed


def _chosen(features: Any, names: list[str]) -> list[str]:
    keys = dict(enumerate(names)) | dict(zip(names, names, strict=True))
    asked = np.ravel(np.array(features, dtype=object)).tolist()
    if not asked or not keys.keys() >= set(asked):
        raise ValueError(
            f"features is {features!r}, but takes one or more of the names {names[:20]}, or "
            f"positions below {len(names)}."
        )
    return [keys[key] for key in asked]


def _effect(estimator: Any, X: Any, place: int, sweep: Sweep) -> tuple[np.ndarray, ...]:
    """The values, and for each the mean prediction of the same rows, by class or target."""
    rows = np.resize(np.random.default_rng(0).permutation(len(X)), AVERAGED_ROWS)
    donors = np.concatenate(list(map(spread_over, sweep.donors)))
    predict = estimator.predict_proba if is_classifier(estimator) else estimator.predict
    predictions = predict(_mixed(X, np.resize(rows, len(donors)), place, donors))
    means = np.reshape(predictions, (len(sweep.values), len(rows), -1)).mean(axis=1)
    order = np.arange(len(means)) if sweep.ordered else means[:, -1].argsort(kind="stable")
    return sweep.values[order], means[order]


def _panels(estimator: Any, X: Any, chosen: Callable[[list[str]], list[str]]) -> list[Any]:
    """Each panel's name, note, values and mean predictions, for the `chosen` of all the names."""
    if is_dask(X):
        raise TypeError("X is Dask data. Pass some of its rows, such as X.head(1000).")
    if sp.issparse(X):
        raise TypeError("X is sparse. Pass some of its rows as an array: X[:1000].toarray().")
    X = np.array(X, dtype=object) if isinstance(X := as_frame(X), list | tuple) else X
    columns = _columns(estimator, X)
    codings, is_cycle = _codings(estimator, list(columns)), []
    panels: list[Any] = []
    with quietly():  # Rows that all have a gap or a rare level would draw the encoder's warnings.
        for name in chosen(list(columns)):
            place, column = columns[name]
            coding = codings.get(name) or fit_column(column, None, None).coding
            for number, sweep in enumerate(sweeps_of(column, coding)):
                panels.append((name, sweep.note, *_effect(estimator, X, place, sweep)))
                is_cycle.append(number > 0)
    moved = np.array([np.ptp(panel[-1], axis=0).max() for panel in panels])
    return list(compress(panels, ~np.array(is_cycle) | (moved >= _LEAST_CYCLE * moved.max())))


def _lines(estimator: Any, means: list[np.ndarray]) -> tuple[np.ndarray, str, Any]:
    """The classes or targets to draw, what the vertical axis says, and the lines' labels."""
    moved = np.sum([np.ptp(each, axis=0) for each in means], axis=0)
    lines = np.sort(np.argsort(-moved, kind="stable")[:_MOST_LINES])
    if not is_classifier(estimator):
        return lines, "mean prediction", [f"target {k}" for k in lines] if len(lines) > 1 else None
    if len(moved) == 2 and np.allclose(means[0].sum(axis=1), 1):
        return lines[1:], f"probability of {estimator.classes_[1]}", None
    return lines, "probability", estimator.classes_[lines]


@dataclass(repr=False, eq=False, kw_only=True)
class EffectDisplay(Display):
    """How the prediction moves with each of the main input columns, in the column's own units.

    Make one with `from_estimator`.

    A point is the mean prediction when that column has that value in every row, and the other
    columns stay as they are: the partial dependence. It describes the model, and not causes.
    Read more in the :doc:`user guide </explaining>`.

    Parameters
    ----------
    values : list of ndarray of shape (n_points,)
        For each panel, numbers, dates, or the names of levels. NaN or NaT stands for the gaps.
    predictions : list of ndarray of shape (n_points, n_lines)
        For each panel, the mean predictions, with a column for each class or target drawn.
    names : array-like of shape (n_panels,)
        The columns' names.
    notes : array-like of shape (n_panels,), default=None
        What follows each name on its axis, such as "weekday".
    response : str, default="mean prediction"
        What the vertical axis says.
    labels : array-like of shape (n_lines,), default=None
        The classes or targets, for a legend.

    Attributes
    ----------
    axes_ : ndarray of matplotlib Axes
        The panels.
    figure_ : matplotlib Figure
        Their figure.
    """

    values: list[np.ndarray]
    predictions: list[np.ndarray]
    names: Any
    notes: Any = None
    response: str = "mean prediction"
    labels: Any = None

    @classmethod
    def from_estimator(
        cls, estimator: Any, X: Any, *, features: Any = None, max_features: int = 6, ax: Any = None
    ) -> "EffectDisplay":
        """Plot the effects of a fitted model's columns, the most important first.

        A category shows its 12 commonest levels. A date shows the course of time, and has further
        panels for the weekday and the hour if those matter. Two classes show the probability of the
        second, and more show a line each.

        Parameters
        ----------
        estimator : estimator
            A fitted `AutoFalkonRegressor`, `AutoFalkonClassifier`, `GradientKernelSearchCV` or
            Falkon estimator, or a pipeline that ends in one.
        X : {dataframe, array-like} of shape (n_samples, n_features)
            Typical rows, such as those of `fit`. They give the values to try, and 256 of them
            are averaged.
        features : array-like of str or int, default=None
            The names or positions of the columns to draw. None is the most important ones.
        max_features : int, default=6
            How many columns to draw, if `features` is None.
        ax : array-like of matplotlib Axes, default=None
            Where to draw, one for each panel; None makes a new figure.

        Returns
        -------
        display : EffectDisplay
            The drawn display.
        """
        check_scalar(max_features, "max_features", Integral, min_val=1)
        importances = learned_by(estimator).with_models().importances

        def chosen(names: list[str]) -> list[str]:
            leading = sorted(names, key=lambda name: -importances.get(name, 0))[:max_features]
            return leading if features is None else _chosen(features, names)

        names, notes, values, means = map(list, zip(*_panels(estimator, X, chosen), strict=True))
        lines, response, labels = _lines(estimator, means)
        return cls(
            values=values,
            predictions=[each[:, lines] for each in means],
            names=names,
            notes=notes,
            response=response,
            labels=labels,
        ).plot(ax)

    def _draw(self, ax: Any) -> None:
        has_levels = any(np.asarray(values).dtype.kind in "OU" for values in self.values)
        y_label = label_of(self.response, _LETTERS_ACROSS)
        self.axes_ = panels_for(ax, len(self.names), y_label, 2.4 + has_levels)
        self.figure_ = self.axes_[0].figure
        notes = [""] * len(self.names) if self.notes is None else self.notes
        panels = zip(self.axes_, self.values, self.predictions, self.names, notes, strict=True)
        for axes, values, means, name, note in panels:
            values = np.asarray(values)
            draw = _draw_levels if values.dtype.kind in "OU" else _draw_curve
            lines = draw(axes, values, np.asarray(means))
            between = " " if len(f"{name} ({note})") <= _LETTERS_ACROSS else "\n"
            axes.set_title(label_of(name) + f"{between}({note})" * bool(note), fontsize="medium")
            axes.grid(axis="y", alpha=0.3)
        if self.labels is not None:
            labels = list(map(label_of, self.labels))
            if ax is None:
                self.figure_.legend(lines, labels, loc="outside upper center", ncols=5)
            else:
                self.axes_[0].legend(lines, labels, fontsize="small")


def _draw_levels(axes: Any, levels: np.ndarray, means: np.ndarray) -> Any:
    labels = list(map(label_of, levels))
    fits = len(labels) * max(map(len, labels)) <= _LETTERS_ACROSS
    slant = {} if fits else {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    axes.set_xticks(range(len(labels)), labels, fontsize="small", **slant)
    axes.set_xlim(-0.5, len(labels) - 0.5)
    axes.grid(axis="x", alpha=0.3)
    return axes.plot(means, "o")


def _draw_curve(axes: Any, values: np.ndarray, means: np.ndarray) -> Any:
    gaps = pd.isna(values)
    lines = axes.plot(values[~gaps], means[~gaps], marker=".", markersize=4)
    fit_axis_to(axes, values[~gaps], _BELOW_MEDIAN)
    if gaps.any():  # They have no place on the axis, so they get a strip of their own beside it.
        strip = axes.inset_axes([1, 0, 0.12, 1], sharey=axes)
        strip.plot(means[gaps], "o")
        strip.set_xticks([0], ["missing"], fontsize="small", rotation=90)
        strip.tick_params(axis="y", left=False, labelleft=False)
    return lines
