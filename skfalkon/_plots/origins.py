"""Traces each column that reaches a model back through the preprocessing, to its input column."""

import copy
import re
from collections import UserList
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn import preprocessing
from sklearn.compose import ColumnTransformer
from sklearn.feature_selection import SelectorMixin
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.pipeline import Pipeline

from .._compat import take_rows
from .._preprocessing import Tame
from .._tables import TableEncoder
from .._tables.codings import NumberCoding
from .._tables.scaling import Scaling

_KEEP_UNITS = SimpleImputer, KNNImputer, SelectorMixin
_SCALERS = (
    preprocessing.MaxAbsScaler,
    preprocessing.MinMaxScaler,
    preprocessing.PowerTransformer,
    preprocessing.QuantileTransformer,
    preprocessing.RobustScaler,
    preprocessing.StandardScaler,
)
# A step is told that its columns have these names, which no level of a category has.
_MARK, _MARKED = "\x1f{}\x1f", re.compile("\x1f(\\d+)\x1f")
Inverse = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Origin:
    """Where a column comes from.

    `kind` is "number", "date" or "duration" for the input's value, and "derived" for whatever else
    is made of it, such as an indicator. `inverses` undo the steps so far, the latest first. They
    are None after a step that cannot be undone.
    """

    name: str
    kind: str = "number"
    inverses: tuple[Inverse, ...] | None = ()

    def after(self, inverse: Inverse | None) -> "Origin":
        if inverse is None or self.inverses is None:
            return replace(self, inverses=None)
        return replace(self, inverses=(inverse, *self.inverses))

    def read_as(self, kind: str) -> "Origin":
        return replace(self, kind=kind) if self.kind == "number" else self

    def in_own_units(self, values: np.ndarray) -> np.ndarray:
        """Values of the column as the input had them, or as they are if that is not known."""
        for inverse in self.inverses or ():
            values = inverse(values)
        if self.inverses is not None and self.kind == "date":
            return np.round(1000 * values).astype("datetime64[ms]")
        return values


def _unscaled(scaling: Scaling, values: np.ndarray) -> np.ndarray:
    pulled = values * scaling.scale + scaling.center
    inner = pulled.clip(scaling.low, scaling.high)
    return np.asarray(inner + scaling.width * np.sinh((pulled - inner) / scaling.width))


def _untamed(knots: np.ndarray, images: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.asarray(np.interp(values, images, knots))


def _through_encoder(encoder: TableEncoder, origins: list[Origin]) -> list[Origin]:
    named, layout = dict(zip(encoder.column_to_kind_, origins, strict=True)), encoder._layout
    result = [replace(named[name], kind="derived") for name in encoder.output_to_input_.values()]
    for origin, coding, start in zip(origins, layout.codings, layout.starts, strict=True):
        if isinstance(coding, NumberCoding) and coding.has_value:
            result[start] = origin.read_as(coding.kind).after(partial(_unscaled, coding.scaling))
    return result


def _through_tame(step: Tame, origins: list[Origin]) -> list[Origin]:
    kinds = [kind for kind, _ in step.columns_] if step.columns_ else ["number"] * len(origins)
    return [
        origin.read_as(kind).after(partial(_untamed, knots, images))
        for origin, kind, (knots, images) in zip(origins, kinds, step.maps_, strict=True)
    ]


def _through_parts(step: ColumnTransformer, origins: list[Origin]) -> list[Origin]:
    places = pd.DataFrame([range(len(origins))], columns=getattr(step, "feature_names_in_", None))
    result = []
    for name, part, columns in step.transformers_:
        if step.output_indices_[name].stop > step.output_indices_[name].start:
            # scikit-learn 1.6 wraps the remainder's columns in a list that warns when it is read.
            columns = columns.data if isinstance(columns, UserList) else columns
            chosen = np.ravel(take_rows(places, columns, axis=1))
            result += trace(part, [origins[place] for place in chosen])
    return result


def _inverse_of(step: Any, place: int) -> Inverse | None:
    passes = isinstance(step, preprocessing.FunctionTransformer) and step.func is None
    if passes or isinstance(step, _KEEP_UNITS):
        return np.asarray
    if not isinstance(step, _SCALERS):
        return None

    def inverse(values: np.ndarray) -> np.ndarray:
        rows = np.zeros((len(values), step.n_features_in_))
        rows[:, place] = values
        return np.asarray(step.inverse_transform(rows))[:, place]

    return inverse


def _through_names(step: Any, origins: list[Origin]) -> list[Origin]:
    """Any other step shows what an output is made of by how it names it."""
    step, result = copy.copy(step), []
    vars(step).pop("feature_names_in_", None)
    for name in step.get_feature_names_out([_MARK.format(j) for j in range(len(origins))]):
        places = [int(place) for place in _MARKED.findall(name)]
        if _MARKED.fullmatch(name):
            result.append(origins[places[0]].after(_inverse_of(step, places[0])))
        elif len({origins[place].name for place in places}) == 1:
            result.append(replace(origins[places[0]], kind="derived"))
        else:  # A mix of several inputs, or a word of a text, stands for itself.
            result.append(Origin(_MARKED.sub(lambda mark: origins[int(mark[1])].name, name)))
    return result


def trace(step: Any, origins: list[Origin]) -> list[Origin]:
    """The origins of a fitted transformer's outputs, given those of its inputs.

    A step that cannot name its outputs raises an AttributeError or a ValueError.
    """
    if step is None or isinstance(step, str):  # "passthrough"
        return origins
    if isinstance(step, Pipeline):
        for _, part in step.steps:
            origins = trace(part, origins)
        return origins
    if isinstance(step, TableEncoder):
        return _through_encoder(step, origins)
    if isinstance(step, Tame):
        return _through_tame(step, origins)
    if isinstance(step, ColumnTransformer):
        return _through_parts(step, origins)
    return _through_names(step, origins)
