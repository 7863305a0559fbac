"""A split of the rows, after the preprocessing has been fitted on its training rows alone."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

from sklearn.base import clone

from .._data.structure import Split
from .._estimators import BaseFalkon
from .._estimators.input import Measure
from .._tables import KnownTargets, TableEncoder, fit_packed, packed
from .dataset import Dataset

Train = TypeVar("Train")


@dataclass(frozen=True)
class Fold(Generic[Train]):
    """Encoded rows to `train` a model on, and other rows to `test` it on."""

    split: Split
    train: Train
    test: Dataset
    #: Puts a model behind the fitted steps that the test rows have yet to pass through, if any.
    preprocessing: Callable[[BaseFalkon], Any] | None = None

    def estimator(self, model: BaseFalkon) -> Any:
        """What predicts the test rows with this fitted model."""
        return self.preprocessing(model) if self.preprocessing else model


def encode_table(
    table: Dataset, encoder: TableEncoder, measure: Measure, packed_into: float | None = None
) -> Dataset:
    """Fit the encoder, and give the rows as it encodes them for training.

    Its schema then becomes its parameter, so that a clone gives the same columns on any rows.
    If `packed_into` gives a number of bytes, X is `PackedRows`.
    """
    y = measure.tamed(table.y, table.weights)  # One wild target would spoil its level's mean.
    known = KnownTargets(y, table.structure, table.weights, table.classes is not None, pairs=True)
    if packed_into is None:
        rows = replace(table, X=encoder.fit_transform(table.X, known))
    else:
        rows = replace(table, X=fit_packed(encoder, table.X, known, packed_into))
    encoder.set_params(schema=encoder.schema_)
    return rows


@contextmanager
def quietly() -> Iterator[None]:
    """For side work, such as a fold's encoder, whose warnings the whole table's gives too."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        yield


def table_fold(
    table: Dataset,
    split: Split,
    encoder: TableEncoder,
    measure: Measure,
    packed_into: float | None = None,
) -> Fold[Dataset]:
    """Both sides are encoded once, into the columns of the `encoder` of the whole table.

    If `packed_into` gives a number of bytes, the test rows are `PackedRows`.
    """
    own, (train, test) = clone(encoder), map(table.take, split)
    with quietly():
        train = encode_table(train, own, measure)
        X = own.transform(test.X) if packed_into is None else packed(own, test.X, packed_into)
        return Fold(split, train, replace(test, X=X))
