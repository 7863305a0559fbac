"""What any fitted estimator has learned of its input columns, in one form for the displays."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils.validation import check_is_fitted

from .._auto.base import BaseAuto
from .._compat import cached_property
from .._estimators import BaseFalkon
from .._kernels import Warp
from .._model import KernelParameters
from .._search import GradientKernelSearchCV
from .._search.summary import standardised_metric
from .._validation import Chain
from .._validation.origins import Origin, input_origins, numbered, trace, trace_front


@dataclass(frozen=True)
class Learned:
    """The `models` with their `weights`, and the `origins` and `metric` of the columns they take.

    The metric is gamma in standardised units, as a vector or a matrix. `effects` has the
    importance of each input by name, if the estimator measures that apart from the metric.
    """

    models: list[BaseFalkon]
    weights: np.ndarray
    origins: list[Origin]
    metric: np.ndarray
    effects: dict[str, float] | None = None

    def with_models(self) -> "Learned":
        """Itself, for a display that needs more than the metric."""
        if not self.models:
            raise ValueError("The search has no best_estimator_ to show. Fit it with refit=True.")
        return self

    @cached_property
    def inputs(self) -> dict[str, list[int]]:
        """For each input's name, the places of the columns that were made of it."""
        places: dict[str, list[int]] = {}
        for place, origin in enumerate(self.origins):
            places.setdefault(origin.name, []).append(place)
        return places

    @cached_property
    def importances(self) -> dict[str, float]:
        """Each input's importance, the largest first."""
        shares = np.diag(self.metric) if self.metric.ndim == 2 else self.metric
        shares = shares / shares.sum() if shares.any() else np.full(len(shares), 1 / len(shares))
        found = self.effects or {name: shares[own].sum() for name, own in self.inputs.items()}
        # A sparse matrix as a whole has what its fullest columns leave.
        found = {"sparse": 1 - sum(found.get(name, 0) for name in self.inputs)} | found
        return {name: found[name] for name in sorted(self.inputs, key=lambda name: -found[name])}


def _metric_of(model: BaseFalkon) -> np.ndarray:
    """Its centres stand in for the training rows, which a model does not keep."""
    centers = model.centers_
    if sp.issparse(centers):
        variance = np.ravel(centers.power(2).mean(axis=0)) - np.ravel(centers.mean(axis=0)) ** 2
    else:
        warp = Warp.of(model.warp_ or [])
        variance = (warp(centers) if warp else centers).var(axis=0)
    power = KernelParameters.of(model).build().power
    return standardised_metric(np.asarray(model.gamma_), variance.clip(0), power)[0]


def _mean_metric(models: list[BaseFalkon], weights: np.ndarray) -> np.ndarray:
    """Different kernels measure gamma differently, so each one's diagonal is made to sum to 1."""
    metrics = list(map(_metric_of, models))
    totals = [(each.trace() if each.ndim == 2 else each.sum()) or 1 for each in metrics]
    if any(each.ndim == 2 for each in metrics):
        metrics = [each if each.ndim == 2 else np.diag(each) for each in metrics]
    return np.tensordot(weights / totals, metrics, 1)


def _own_origins(names: Any, n_columns: int) -> list[Origin]:
    """For columns that could not be traced to the input."""
    names = numbered(n_columns) if names is None else names
    return [Origin(str(name), inverses=None) for name in names]


def _of_blend(blend: BaseAuto, origins: list[Origin] | None) -> Learned:
    origins = origins or _own_origins(
        getattr(blend, "feature_names_in_", None), blend.n_features_in_
    )
    effects = dict.fromkeys((origin.name for origin in origins), 0.0)
    for origin, importance in zip(origins, blend.feature_importances_, strict=True):
        effects[origin.name] += importance
    first = np.flatnonzero(blend.weights_)  # The other models serve only later rows.
    models, weights = [blend.estimators_[place] for place in first], blend.weights_[first]
    metric = _mean_metric(models, weights)
    return Learned(models, weights, trace(blend.encoder_, origins), metric, effects)


def _learned(whole: Any, inputs: list[Origin] | None) -> Learned:
    """`inputs` are the origins of the estimator's input columns, or None if they are unknown."""
    chain = Chain.of(whole)
    estimator, origins = chain.model, None if inputs is None else trace_front(chain, inputs)
    if not isinstance(estimator, BaseAuto | GradientKernelSearchCV | BaseFalkon):
        raise TypeError(
            f"Cannot display a {type(estimator).__name__}. Pass a fitted estimator or search of "
            "skfalkon, alone, at the end of a Pipeline, or in a TransformedTargetRegressor."
        )
    check_is_fitted(estimator)
    if isinstance(estimator, BaseAuto):
        return _of_blend(estimator, origins)
    if isinstance(estimator, BaseFalkon):
        if origins is None or len(origins) != estimator.n_features_in_:
            origins = _own_origins(chain.input_names(), estimator.n_features_in_)
        return Learned([estimator], np.ones(1), origins, _metric_of(estimator))
    check_is_fitted(estimator, "history_")
    metric = estimator._metric
    if not hasattr(estimator, "best_estimator_"):
        return Learned([], np.ones(0), _own_origins(None, len(metric)), metric)
    return replace(_learned(estimator.best_estimator_, origins), metric=metric)


def _named(names: Any, n_columns: int) -> list[Origin]:
    if len(names) != n_columns:
        raise ValueError(
            f"feature_names has {len(names)} names, but the estimator takes {n_columns} "
            "columns. Give one name for each."
        )
    return [Origin(str(name)) for name in names]


def learned_by(estimator: Any, feature_names: Any = None) -> Learned:
    """`feature_names` replace those of the estimator's input columns."""
    if hasattr(estimator, "fit"):
        check_is_fitted(estimator)
    inputs = input_origins(estimator)
    if feature_names is None:
        return _learned(estimator, inputs)
    if inputs:
        return _learned(estimator, _named(feature_names, len(inputs)))
    # A search that was not refitted knows only the columns that reached its model.
    learned = _learned(estimator, None)
    return replace(learned, origins=_named(feature_names, len(learned.origins)))
