"""Fits all of a caller's estimator but the Falkon model at its end."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.utils import Tags, get_tags

from .._compat import count_rows, inherits
from .._estimators import BaseFalkon, Caller, fit_for
from .._tables import KnownTargets, TableEncoder
from .dataset import Dataset
from .pipelines import Chain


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


class _Informer(BaseEstimator):
    """Stands in for the encoder at a `path` of a pipeline, and tells it what is `known` of y.

    A pipeline would not pass the groups, the copies, the time order or the weights on by itself.
    """

    def __init__(self, encoder: TableEncoder, known: KnownTargets, path: str) -> None:
        self.encoder, self.known, self.path = encoder, known, path

    def _targets(self, y: Any) -> Any:
        """A subclass with a fit of its own may read y, so it gets an ordinary call."""
        kind, structure = type(self.encoder), self.known.structure
        if inherits(self.encoder, TableEncoder, "fit", "fit_transform"):
            return replace(self.known, y=y)
        if structure and (structure.ordered or structure.groups is not None):
            raise TypeError(
                f"{kind.__name__} has a fit of its own, so the search cannot keep groups or time "
                "order in its target encodings. Use TableEncoder itself, after a step of your own."
            )
        return y

    def fit(self, X: Any, y: Any = None) -> "_Informer":
        self.encoder.fit(X, self._targets(y))
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        return self.encoder.fit_transform(X, self._targets(y))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self.encoder, "schema_")

    def __sklearn_tags__(self) -> Tags:
        return get_tags(self.encoder)

    def __getattr__(self, name: str) -> Any:
        """All that is public in the encoder, such as `transform`, is offered as it is."""
        if name.startswith("_") or name == "encoder":
            raise AttributeError(name)
        return getattr(self.encoder, name)


def _inform_encoders(estimator: Any, rows: Dataset, classification: bool) -> None:
    """Replace each `TableEncoder` in an unfitted estimator with an `_Informer`."""
    weights: Any = next(
        (v for k, v in rows.fit_params.items() if k.endswith("sample_weight")), None
    )
    weights = np.asarray(weights, dtype=np.float64) if np.ndim(weights) else None
    known = KnownTargets(None, rows.structure, weights, classification)
    for path, part in estimator.get_params().items():
        # One that is still fitted after cloning is frozen, and is the caller's own object.
        if isinstance(part, TableEncoder) and not hasattr(part, "schema_"):
            estimator.set_params(**{path: _Informer(part, known, path)})


def _without_informers(value: Any, found: list[_Informer]) -> Any:
    """Put the encoders back, among an estimator's parameters and their fitted clones alike."""
    if isinstance(value, _Informer):
        found.append(value)
        return value.encoder
    if isinstance(value, BaseEstimator) and not isinstance(value, _Recorder):
        _without_informers(vars(value), found)
    elif type(value) in (list, tuple, dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if (plain := _without_informers(item, found)) is item:
                continue
            if isinstance(value, tuple):
                value = (*value[:key], plain, *value[key + 1 :])
            else:
                value[key] = plain
    return value


def _settle_encoders(estimator: Any) -> dict[str, TableEncoder]:
    """Make each encoder's fitted schema its parameter. Returns the fitted encoders by path."""
    informers: list[_Informer] = []
    _without_informers(estimator, informers)
    fitted = {each.path: each.encoder for each in informers if hasattr(each, "schema_")}
    for each in informers:
        each.encoder.schema = fitted[each.path].schema_ if each.path in fitted else each.schema
    return dict(sorted(fitted.items()))


@dataclass(frozen=True)
class Preprocessed:
    """Fitted wrappers around a model that is still unfitted, and the `rows` that reached it."""

    chain: Chain
    #: The rows before the preprocessing.
    given: Dataset
    rows: Dataset
    #: The fitted encoders, by their paths among the parameters.
    encoders: dict[str, TableEncoder]

    @classmethod
    def of(cls, estimator: Any, given: Dataset) -> "Preprocessed":
        """scikit-learn itself fits the wrappers, and routes the parameters to the model."""
        chain = Chain.of(estimator := clone(estimator))
        shell, own = _Recorder(chain.model), given
        if chain.wrappers:
            shell, own = estimator.set_params(**{chain.prefix[:-2]: shell}), given.copy()
            _inform_encoders(shell, given, is_classifier(chain.model))
        fitted = Chain.of(shell.fit(own.X, own.y, **own.fit_params))
        X, y, params = fitted.model.arguments_
        # A step that resamples the rows leaves nothing known of their groups or their order.
        known = (
            vars(given.structure) if count_rows(X) == given.n_rows else {"n_rows": count_rows(X)}
        )
        weights = params.pop("sample_weight", None)
        rows = Dataset(**known, X=X, y=y, weights=weights, fit_params=params)
        rows = rows if rows.n_rows == given.n_rows else rows.with_copies()
        return cls(fitted._replace(model=chain.model), given, rows, _settle_encoders(shell))

    @property
    def settled_params(self) -> dict[str, Any]:
        """The parameters that make the preprocessing give these columns on any rows."""
        return {f"{path}__schema": encoder.schema_ for path, encoder in self.encoders.items()}

    @property
    def keeps_rows(self) -> bool:
        """Whether the rows that reached the model are the given ones, and not a resample."""
        return self.rows.n_rows == self.given.n_rows

    def fit(self, values: dict[str, Any], caller: Caller) -> Any:
        """The whole estimator, with the model fitted under these parameter values."""
        model, rows = clone(self.chain.model).set_params(**values), self.rows
        weights = {} if rows.weights is None else {"sample_weight": rows.weights}
        return self.chain.around(
            fit_for(caller, model, rows.X, rows.y, **weights, **rows.fit_params)
        )
