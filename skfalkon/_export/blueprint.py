"""Takes a fitted estimator apart into the steps that an export must compute, or refuses it."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.validation import check_is_fitted

from .._auto import AutoFalkonClassifier, AutoFalkonRegressor
from .._auto.aims import aim_of
from .._auto.predicting import additions_of
from .._compat import inherits
from .._estimators import FalkonClassifier, FalkonRegressor, fitted_parts
from .._kernels.stages import Mix, Scale, Shift, Stage
from .._search import GradientKernelSearchCV
from .._tables import TableEncoder
from .additions import between, far_out, outer, with_recall
from .links import link_steps
from .routes import Route, added
from .terms import terms_of

_SEARCHES = GradientKernelSearchCV, GridSearchCV, RandomizedSearchCV
_PREDICTING = "predict", "predict_proba", "transform"


@dataclass(frozen=True)
class Blueprint:
    """The output is the `route` of rows that went through `encoder` and `scaling`."""

    route: Route
    #: The columns of numbers that come in, or out of the encoder.
    n_columns: int
    #: The shape of one row's output.
    output_shape: tuple[int, ...]
    classes: np.ndarray | None
    #: The names of the columns that the whole model takes, if it knows them.
    names: np.ndarray | None = None
    encoder: TableEncoder | None = None
    scaling: tuple[Stage, ...] = ()
    #: The probability from which the model predicts the second of two classes, if it has its own.
    threshold: float | None = None


def blueprint_of(model: Any) -> Blueprint:
    *transformers, last = steps = _steps_of(model)
    blueprint = _of_predictor(last)
    for transformer in reversed(transformers):
        blueprint = _preceded_by(transformer, blueprint)
    return replace(blueprint, names=getattr(steps[0], "feature_names_in_", None))


def _is(model: Any, *kinds: type) -> bool:
    """Whether it is of one of these classes, and not of a subclass that predicts in its own way."""
    return any(inherits(model, kind, *_PREDICTING) for kind in kinds)


def _steps_of(model: Any) -> list[Any]:
    """The estimators that a row passes through, from inside any pipelines and searches."""
    if _is(model, Pipeline):
        steps = (step for _, step in model.steps if step not in (None, "passthrough"))
        return [inner for step in steps for inner in _steps_of(step)]
    if not _is(model, *_SEARCHES):
        return [model]
    check_is_fitted(model)
    if not hasattr(model, "best_estimator_"):
        raise ValueError("The search has no best_estimator_ to export. Fit it with refit=True.")
    return _steps_of(model.best_estimator_)


def _of_predictor(model: Any) -> Blueprint:
    if _is(model, AutoFalkonRegressor, AutoFalkonClassifier):
        check_is_fitted(model, "estimators_")
        return _preceded_by(model.encoder_, _of_blend(model))
    if not _is(model, FalkonRegressor, FalkonClassifier):
        raise TypeError(
            f"{type(model).__name__} cannot be exported. Pass a fitted FalkonRegressor, "
            "FalkonClassifier or AutoFalkon estimator, alone or at the end of a search or a "
            "Pipeline, and apply anything else, such as a transform of the targets, yourself."
        )
    kernel_model, task, link = fitted_parts(model)
    scores = added([(terms,) for terms in terms_of(kernel_model)])
    intercept = Shift(-np.asarray(kernel_model.intercept, np.float64))
    route: Route = (*kernel_model.input_map.stages, scores, intercept, *link_steps(task, link))
    classes = model.classes_ if is_classifier(model) else None
    shape = np.shape(model.dual_coef_)[1:] if classes is None else classes.shape
    return Blueprint(route, model.n_features_in_, shape, classes)


def _weighted(members: list[Route], weights: np.ndarray) -> Route:
    pairs = zip(members, weights, strict=True)
    return (added([(*route, Scale(np.asarray(weight))) for route, weight in pairs if weight]),)


def _of_blend(model: Any) -> Blueprint:
    parts = [_of_predictor(estimator) for estimator in model.estimators_]
    classes, n_columns = getattr(model, "classes_", None), parts[0].n_columns

    members = [part.route for part in parts]
    if classes is not None:  # A member does not know a class whose rows all had the weight zero.
        known = (1.0 * (each.classes_[:, None] == classes) for each in model.estimators_)
        members = [(*route, Mix(mix)) for route, mix in zip(members, known, strict=True)]
    route, (horizon, recall) = _weighted(members, model.weights_), additions_of(model)
    if horizon is not None:
        later = list(map(partial(far_out, horizon), members, model.weights_ == 0))
        route = between(horizon, route, _weighted(later, model.later_weights_))
    if recall is not None:
        route = with_recall(recall, route)
    if classes is None:
        return Blueprint((*route, *outer(aim_of(model))), n_columns, parts[0].output_shape, None)
    return Blueprint(route, n_columns, classes.shape, classes, threshold=model.threshold_)


def _preceded_by(step: Any, rest: Blueprint) -> Blueprint:
    if rest.encoder is not None or not _is(step, TableEncoder, StandardScaler):
        raise TypeError(
            f"The pipeline's step {type(step).__name__} cannot be exported: only one TableEncoder "
            "can, as the first step, and StandardScaler. Use those, or export the later steps, "
            "as in pipeline[1:], and apply this one yourself."
        )
    check_is_fitted(step)
    if (width := len(step.get_feature_names_out())) != rest.n_columns:
        raise ValueError(
            f"The pipeline's {type(step).__name__} gives {width} columns, but the next step was "
            f"fitted on {rest.n_columns}. Fit the whole pipeline again."
        )
    if isinstance(step, TableEncoder):
        return replace(rest, encoder=step)
    shift = [Shift(step.mean_.astype(np.float64))] if step.with_mean else []
    scale = [Scale(1 / step.scale_.astype(np.float64))] if step.with_std else []
    return replace(rest, scaling=(*shift, *scale, *rest.scaling))
