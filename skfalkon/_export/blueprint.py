"""Takes a fitted estimator apart into the steps that an export must compute, or refuses it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.validation import check_is_fitted

from .._auto import AutoFalkonClassifier, AutoFalkonRegressor
from .._compat import inherits
from .._estimators import BaseFalkon, FalkonClassifier, FalkonRegressor, fitted_parts
from .._kernels.stages import Mix, Scale, Shift, Stage
from .._search import GradientKernelSearchCV
from .._tables import TableEncoder
from .links import Step, link_steps
from .terms import Terms, terms_of

_SEARCHES = GradientKernelSearchCV, GridSearchCV, RandomizedSearchCV
_PREDICTING = "predict", "predict_proba", "transform"


@dataclass(frozen=True)
class Member:
    """One kernel model: rows go through `before`, the sum of `terms`, and then `after`."""

    before: tuple[Stage, ...]
    terms: list[Terms]
    after: tuple[Step, ...]

    @classmethod
    def of(cls, estimator: BaseFalkon) -> "Member":
        model, task, link = fitted_parts(estimator)
        intercept = Shift(-np.asarray(model.intercept, np.float64))
        return cls(model.input_map.stages, terms_of(model), (intercept, *link_steps(task, link)))

    def then(self, step: Step) -> "Member":
        return replace(self, after=(*self.after, step))


@dataclass(frozen=True)
class Blueprint:
    """The output is the sum over `members`, of rows that went through `encoder` and `scaling`."""

    members: list[Member]
    #: The columns of numbers that come in, or out of the encoder.
    n_columns: int
    #: The shape of one row's output.
    output_shape: tuple[int, ...]
    classes: np.ndarray | None
    #: The names of the columns that the whole model takes, if it knows them.
    names: np.ndarray | None = None
    encoder: TableEncoder | None = None
    scaling: tuple[Stage, ...] = ()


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
    member = Member.of(model)
    classes = model.classes_ if is_classifier(model) else None
    shape = np.shape(model.dual_coef_)[1:] if classes is None else classes.shape
    return Blueprint([member], model.n_features_in_, shape, classes)


def _of_blend(model: Any) -> Blueprint:
    parts = [_of_predictor(estimator) for estimator in model.estimators_]
    classes, members = getattr(model, "classes_", None), []
    for weight, part in zip(model.weights_, parts, strict=True):
        share: Stage = Scale(np.asarray(weight))
        if classes is not None and part.classes is not None:
            # A member does not know a class whose rows all had the weight zero.
            share = Mix(weight * (part.classes[:, None] == classes))
        members += [member.then(share) for member in part.members]
    shape = parts[0].output_shape if classes is None else classes.shape
    return Blueprint(members, parts[0].n_columns, shape, classes)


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
