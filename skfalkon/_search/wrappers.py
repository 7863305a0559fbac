"""Reaches the Falkon estimator inside pipelines and target transformers."""

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.compose import TransformedTargetRegressor
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, get_tags

from .._data.structure import Structure
from .._estimators import BaseFalkon, FalkonRegressor
from .._tables import FitContext, TableEncoder


def locate(estimator: Any) -> tuple[str, BaseFalkon]:
    """The Falkon estimator, and the prefix of its parameters."""
    if isinstance(estimator, BaseFalkon):
        return "", estimator
    if isinstance(estimator, Pipeline):
        name, inner = estimator.steps[-1]
    elif isinstance(estimator, TransformedTargetRegressor):
        name, inner = "regressor", getattr(estimator, "regressor_", estimator.regressor)
    else:
        raise TypeError(
            "GradientKernelSearchCV tunes a FalkonRegressor or FalkonClassifier, alone, at "
            "the end of a Pipeline, or in a TransformedTargetRegressor. It got "
            f"{estimator!r}. Use FalkonRegressor in place of KernelRidge or SVR, and "
            "FalkonClassifier in place of SVC; for other models use GridSearchCV."
        )
    prefix, falkon = locate(inner)
    return f"{name}__{prefix}", falkon


def predict_with_spread(estimator: Any, X: Any) -> Any:
    """``predict(X, return_std=True)``, whether or not metadata is being routed."""
    while isinstance(estimator, Pipeline):
        X, estimator = estimator[:-1].transform(X) if len(estimator) > 1 else X, estimator[-1]
    if not isinstance(estimator, FalkonRegressor):
        raise ValueError(
            "return_std=True needs a FalkonRegressor(uncertainty=True), alone or at the end of a "
            f"Pipeline, and not a {type(estimator).__name__}. For a classifier use predict_proba. "
            "For the spread of transformed targets, transform y before the search."
        )
    return estimator.predict(X, return_std=True)


class _Recorder(BaseEstimator):
    """Stands in for an estimator, and keeps what its `fit` would have been given."""

    def __init__(self, estimator: BaseFalkon) -> None:
        self.estimator = estimator

    def fit(self, X: Any, y: Any, **params: Any) -> "_Recorder":
        self.arguments_ = X, y, params
        return self

    def predict(self, X: Any) -> Any:
        raise TypeError("A recorder is replaced by a fitted model before anything is predicted.")

    def get_metadata_routing(self) -> Any:
        return self.estimator.get_metadata_routing()

    def __sklearn_tags__(self) -> Tags:
        return get_tags(self.estimator)


def _inform_encoders(shell: Any, structure: Structure, weights: Any, classification: bool) -> None:
    """Tell each `TableEncoder` in an unfitted estimator what the search knows of the rows."""
    for path, part in shell.get_params().items():
        # One that is still fitted after cloning is frozen, and is the caller's own object.
        if isinstance(part, TableEncoder) and not hasattr(part, "schema_"):
            by_row = np.asarray(weights, dtype=np.float64) if np.ndim(weights) else None
            part._context = FitContext(structure, by_row, classification, path)


def _encoders_in(value: Any) -> Iterator[TableEncoder]:
    """Every encoder that an estimator holds: its parameters, and their fitted clones."""
    if isinstance(value, TableEncoder):
        yield value
    elif isinstance(value, BaseEstimator) and not isinstance(value, _Recorder):
        yield from _encoders_in(list(vars(value).values()))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _encoders_in(item)


def _settle_encoders(shell: Any) -> dict[str, Any]:
    """Make each encoder's fitted schema its parameter, and return those parameters."""
    encoders = {encoder for encoder in _encoders_in(shell) if encoder._context.path}
    schemas = {e._context.path: e.schema_ for e in encoders if hasattr(e, "schema_")}
    for encoder in encoders:
        encoder.schema = schemas.get(encoder._context.path, encoder.schema)
        del encoder._context
    return {f"{path}__schema": schemas[path] for path in sorted(schemas)}


class Preprocessed:
    """An estimator whose preprocessing is fitted, and whose Falkon model is still to come.

    scikit-learn itself fits the wrappers and routes the parameters; `X`, `y` and
    `params` are what reached the model.
    """

    def __init__(
        self, estimator: Any, X: Any, y: Any, params: dict[str, Any], structure: Structure
    ) -> None:
        estimator = clone(estimator)
        self.prefix, self.falkon = locate(estimator)
        recorder = _Recorder(self.falkon)
        shell = estimator.set_params(**{self.prefix[:-2]: recorder}) if self.prefix else recorder
        weights = next((v for k, v in params.items() if k.endswith("sample_weight")), None)
        _inform_encoders(shell, structure, weights, is_classifier(self.falkon))
        self._shell = inner = shell.fit(X, y, **params)
        while not isinstance(inner, _Recorder):
            inner = inner.steps[-1][1] if isinstance(inner, Pipeline) else inner.regressor_
        self.X, self.y, self.params = inner.arguments_
        #: Parameters that make the preprocessing give these columns on any rows.
        self.settled_params: dict[str, Any] = _settle_encoders(shell)

    @property
    def names(self) -> Any:
        """The names of the columns of `X`, or None."""
        return input_names(self.around(self.falkon))

    def around(self, model: BaseFalkon) -> Any:
        """The whole estimator, with a fitted model in its place."""
        return _graft(self._shell, model)

    def after_preprocessing(self, model: BaseFalkon) -> Any:
        """Like `around`, but for rows of `X`: only the targets are still transformed."""
        return _graft(self._shell, model, transformers=False)

    def fit(self, values: dict[str, Any]) -> Any:
        """The whole estimator, with the model fitted under these parameter values."""
        model = clone(self.falkon).set_params(**values)
        return self.around(model.fit(self.X, self.y, **self.params))


def _graft(shell: Any, model: BaseFalkon, transformers: bool = True) -> Any:
    if isinstance(shell, _Recorder):
        return model
    result = copy.copy(shell)
    if isinstance(shell, Pipeline):
        *earlier, (name, last) = shell.steps
        result.steps = [
            *(earlier if transformers else ()),
            (name, _graft(last, model, transformers)),
        ]
        return result
    result.regressor_ = _graft(shell.regressor_, model, transformers)
    result.regressor = clone(result.regressor_)
    if hasattr(result.regressor_, "feature_names_in_"):
        result.feature_names_in_ = result.regressor_.feature_names_in_
    return result


def input_names(estimator: Any) -> Any:
    """The names of the columns that reach a fitted estimator's model, or None."""
    names = getattr(estimator, "feature_names_in_", None)
    while not isinstance(estimator, BaseFalkon):
        if not isinstance(estimator, Pipeline):
            estimator = estimator.regressor_
            continue
        try:
            names = estimator[:-1].get_feature_names_out(names) if len(estimator) > 1 else names
        except (AttributeError, ValueError):  # A step that does not name its output.
            names = None
        estimator = estimator[-1]
    return getattr(estimator, "feature_names_in_", names)
