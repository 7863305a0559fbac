"""Traces each column that reaches a model back through the preprocessing, to its input column."""

import copy
import re
from collections import UserList
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn import preprocessing
from sklearn.compose import ColumnTransformer
from sklearn.feature_selection import SelectorMixin
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.pipeline import Pipeline

from .._compat import take_rows
from .._tables import TableEncoder, outputs_of, positions_of
from .._tables.outputs import VALUE_KINDS
from .pipelines import Chain

# These steps leave a column's values as they are, and the scalers can be undone column by column.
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

    `kind` is that of an encoder's `Output`, or "derived" for what another step makes of a column.
    `inverses` undo the steps so far, the latest first. They are None after a step that cannot be
    undone.
    """

    name: str
    kind: str = "number"
    inverses: tuple[Inverse, ...] | None = ()

    def after(self, inverse: Inverse | None) -> "Origin":
        if inverse is None or self.inverses is None:
            return replace(self, inverses=None)
        return replace(self, inverses=(inverse, *self.inverses))

    @property
    def is_value(self) -> bool:
        """Whether the column holds its input's value, and not an indicator or the like."""
        return self.kind in VALUE_KINDS

    def in_own_units(self, values: np.ndarray) -> np.ndarray:
        """Values of the column as the input had them, or as they are if that is not known."""
        for inverse in self.inverses or ():
            values = inverse(values)
        if self.inverses is not None and self.kind == "date":
            return np.round(1000 * values).astype("datetime64[ms]")
        return values


def numbered(n_columns: int) -> list[str]:
    return [f"x{column}" for column in range(n_columns)]


def input_origins(estimator: Any) -> list[Origin]:
    """An origin for each input column. A step that takes texts, or is "passthrough", has none."""
    n_inputs = getattr(estimator, "n_features_in_", 0)
    return [Origin(str(n)) for n in getattr(estimator, "feature_names_in_", numbered(n_inputs))]


def _through_encoder(encoder: TableEncoder, origins: list[Origin]) -> list[Origin]:
    result, origins = [], [*(origins[j] for j in positions_of(encoder)), Origin("sparse")]
    for output in outputs_of(encoder):
        origin = origins[output.sources[0]]
        # A value that an earlier step has made, or has read as a date, stays of that kind.
        kind = origin.kind if output.inverse and origin.kind != "number" else output.kind
        result.append(replace(origin.after(output.inverse), kind=kind))
    return result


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

    A step that cannot name its outputs, or that needs its inputs' real names, raises an error.
    """
    if step is None or isinstance(step, str):  # "passthrough"
        return origins
    if isinstance(step, Pipeline):
        for _, part in step.steps:
            origins = trace(part, origins)
        return origins
    if isinstance(step, TableEncoder):
        return _through_encoder(step, origins)
    if isinstance(step, ColumnTransformer):
        return _through_parts(step, origins)
    return _through_names(step, origins)


def trace_front(chain: Chain, origins: list[Origin]) -> list[Origin] | None:
    """The origins of the columns that reach a chain's model, or None if a step hides them."""
    try:
        for _, step in (named for steps in chain.front for named in steps.steps):
            # A pipeline that begins with "passthrough" does not know its input, but a step does.
            origins = trace(step, origins or input_origins(step))
    except (AttributeError, LookupError, TypeError, ValueError):
        return None
    return origins
