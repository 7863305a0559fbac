"""The splits of a table, each encoded by an encoder that saw only its training rows."""

import warnings
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from sklearn.base import clone

from ..._compat import take_rows
from ..._data.structure import Split, Structure
from ..._estimators.input import Measure
from ..._tables import FitContext, TableEncoder


@dataclass(frozen=True)
class Labelled:
    """Rows with their targets and weights, and what a split of them must respect."""

    X: Any
    y: np.ndarray
    weights: np.ndarray | None
    structure: Structure
    #: How a regressor's errors count.
    measure: Measure = field(default_factory=Measure)

    def take(self, rows: np.ndarray) -> "Labelled":
        weights = None if self.weights is None else self.weights[rows]
        X, structure = take_rows(self.X, rows), self.structure.take(rows)
        return Labelled(X, self.y[rows], weights, structure, self.measure)

    def encoded(self, encoder: TableEncoder) -> "Labelled":
        """Fit the encoder, and give the rows as it encodes them for training."""
        context = FitContext(
            self.structure, self.weights, self.structure.classes is not None, pairs=True
        )
        y = self.measure.tamed(self.y, self.weights)  # A wild one would spoil its level's mean.
        return replace(self, X=encoder._fit_transform(self.X, y, context))


@dataclass(frozen=True)
class Fold:
    """A split of encoded rows."""

    split: Split
    train: Labelled
    test: Labelled

    @classmethod
    def of(cls, table: Labelled, split: Split, encoder: TableEncoder) -> "Fold":
        """It has the columns of the `encoder`, which was fitted to all rows."""
        own, (train, test) = (
            clone(encoder).set_params(schema=encoder.schema_),
            map(table.take, split),
        )
        with warnings.catch_warnings():  # That fit has said all that there is to say of the table.
            warnings.simplefilter("ignore", UserWarning)
            train = train.encoded(own)
            return cls(split, train, replace(test, X=np.asarray(own.transform(test.X))))
