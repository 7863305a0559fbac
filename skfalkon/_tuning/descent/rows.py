"""The training rows that a descent learns from, and those among them that it only watches."""

from dataclasses import dataclass, replace

import numpy as np
from sklearn.base import clone

from ..._compat import cached_property
from ..._data import LocalRows
from ..._data.outliers import wild_rows
from ..._data.structure import Split, Structure
from ..._estimators import BaseFalkon
from ..._estimators.fitting import Data
from ..._estimators.input import Measure, read
from ..._losses import Loss, RobustLoss, TweedieLoss
from ..._validation import Dataset
from ..._validation.splits import held_out_share

# These rows are already the training side of a split, so no more than this share is kept back.
_MOST_WATCHED = 0.2


def _tamed(rows: LocalRows, loss: Loss) -> LocalRows:
    """Under a robust loss, the rows with their wild targets moved in to the fences."""
    fences = Measure(loss).fences(*rows.target_sample()) if isinstance(loss, RobustLoss) else None
    if fences is None:
        return rows
    return replace(rows, y=np.asarray(rows.y, np.float64).reshape(rows.n_rows, -1).clip(*fences))


@dataclass(frozen=True)
class TuningRows:
    """The `usable` rows, which are at these `positions` of a dataset, as the `model` reads them."""

    model: BaseFalkon
    usable: LocalRows
    positions: np.ndarray
    #: The same rows, with their targets tamed and standardised for the steps.
    data: Data
    structure: Structure
    #: The rows that give the gradients, and the rows that are watched.
    split: Split

    @classmethod
    def of(cls, estimator: BaseFalkon, given: Dataset, random: np.random.Generator) -> "TuningRows":
        model = clone(estimator).set_params(verbose=0, warm_start=False)
        rows, task = read(model, given.X, given.y, given.weights)
        assert isinstance(rows, LocalRows)
        positions = np.flatnonzero(rows.weights())
        # A wild row would set the columns' units, and swamp a gradient with its rounding.
        positions = positions[~wild_rows(rows.take(positions))]
        usable = rows.take(positions)
        data = Data.of(_tamed(usable, task.loss), task, model.fit_intercept, merge=False)
        if usable.n_rows < 2:
            raise ValueError(
                "A training split has only 1 sample of weight above zero, and the search needs one "
                "to fit on and one to validate on. Use larger splits, or fit the estimator itself."
            )
        classes = None if data.class_weights is None else usable.classes(data.class_weights)
        structure = replace(given.structure.take(positions), classes=classes)
        split = structure.hold_out(min(held_out_share(usable.n_rows), _MOST_WATCHED), random)
        return cls(model, usable, positions, data, structure, split)

    @property
    def n_rows(self) -> int:
        return self.usable.n_rows

    @property
    def standardised(self) -> LocalRows:
        assert isinstance(self.data.rows, LocalRows)
        return self.data.rows

    @property
    def pool(self) -> np.ndarray:
        """The rows that minibatches are drawn from."""
        pool, bundles = self.split[0], self.structure.bundles()
        # A minibatch fits on one row or bundle and validates on another, so it needs two.
        if len(pool) < 2 or (bundles is not None and not np.ptp(bundles[pool])):
            return np.arange(self.n_rows)
        return pool

    @cached_property
    def curvature(self) -> float:
        """The order of one row's curvature, which is what alpha is large or small against."""
        weight, loss = self.data.features.weight / self.n_rows, self.data.task.loss
        if not isinstance(loss, TweedieLoss):  # Only there is the mean worth a pass over the rows.
            return weight
        return weight * loss.usual_curvature(float(self.data.rows.moments()[1].mean.mean()))
