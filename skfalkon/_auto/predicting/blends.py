"""From a fitted table estimator's models to its predictions."""

import copy
from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from ..._dask import computed, is_dask
from ..._estimators.input import from_foreign
from ..._tables import TableEncoder, check_columns, encoded_blocks, first_equal_cells
from ..._validation import Dataset, Scorer
from ..._validation.folds import quietly
from ..later import Horizon
from .recall import Recall

#: Takes a fitted table estimator and some encoded rows, and gives an output for each.
Method = Callable[[Any, np.ndarray], np.ndarray]


class Predicting:
    """Mixes a blend for rows among the training dates, one for later rows, and the recall."""

    encoder_: TableEncoder
    estimators_: list[Any]
    weights_: np.ndarray
    later_weights_: np.ndarray
    _horizon: dict[str, Any] | None

    @abstractmethod
    def predict(self, X: Any) -> np.ndarray: ...

    @abstractmethod
    def _member_output(self, estimator: Any, encoded: np.ndarray) -> np.ndarray:
        """What one of `estimators_` adds to the blend, before its weight."""

    def _outer(self, values: np.ndarray) -> np.ndarray:
        """The blend's values on the scale of the caller's targets."""
        return values

    def _record_recall(self, table: Dataset) -> None:
        recall, scorer = None, Scorer(table, getattr(self, "classes_", None))
        if table.copies is not None:
            with quietly():
                blocks, targets = encoded_blocks(self.encoder_, table.X), scorer.as_outputs(table.y)
                recall = Recall.of(blocks, targets, first_equal_cells(table.X))
        self._recall = vars(recall) if recall else None

    def _blend(self, encoded: np.ndarray) -> np.ndarray:
        """The blend for rows among the training dates."""
        pairs = zip(self.weights_, self.estimators_, strict=True)
        return np.asarray(sum(w * self._member_output(each, encoded) for w, each in pairs if w))

    def _later_blend(self, horizon: Horizon, encoded: np.ndarray) -> np.ndarray:
        """The blend for rows far from them. The models that only it has are detrended."""
        members = zip(self.later_weights_, self.estimators_, self.weights_ == 0, strict=True)
        return np.asarray(
            sum(
                weight * horizon.far_out(partial(self._member_output, each), encoded, detrended)
                for weight, each, detrended in members
                if weight
            )
        )

    def _predicted(self, encoded: np.ndarray) -> np.ndarray:
        """The predictions or probabilities for encoded rows, wherever in time they lie."""
        return self._outer(self._inner(encoded))

    def _inner(self, encoded: np.ndarray) -> np.ndarray:
        """The same on the scale that the models were fitted on."""
        horizon, recall = additions_of(self)
        if horizon is None:
            output = self._blend(encoded)
        else:
            output = horizon.between(
                lambda rows: self._blend(encoded[rows]),
                lambda rows: self._later_blend(horizon, encoded[rows]),
                encoded,
            )
        return output if recall is None else recall(encoded, output)

    def _by_block(self, method: Method, X: Any) -> Any:
        """A method of the encoded rows, which are never all held at once. For Dask it is lazy."""
        check_is_fitted(self, "estimators_")
        if is_dask(X):
            from ..._dask.output import lazy_output

            predict = partial(self._for_workers(X)._by_block, method)
            return lazy_output(predict, method(self, self.estimators_[0].centers_[:1]), X)
        return np.concatenate([method(self, block) for block in encoded_blocks(self.encoder_, X)])

    def _for_workers(self, X: Any) -> "Predicting":
        """A copy of today's model for the partitions of X, on the devices of whoever holds them."""
        from ..._dask.align import header

        check_columns(self.encoder_, header(X))
        model = copy.copy(self)
        model.estimators_ = list(map(copy.copy, self.estimators_))
        for member in model.estimators_:
            member.device_ = "auto"
        # A worker needs nothing of how the model was fitted, such as a caller's splits and scorer.
        vars(model).update(cv=None, scoring=None, tuning=None, tuning_=None, _out_of_fold=None)
        return model

    def _with_truth(self, X: Any, y: Any, weights: Any) -> list[Any]:
        """The predictions, y and the weights, in this process and in one order."""
        predicted = self.predict(X)
        if not is_dask(X):
            return [predicted, computed(y), computed(weights)]
        from ..._dask.output import predictions_and_truth

        like = np.empty((0, *predicted.shape[1:]), predicted.dtype)
        truth = map(from_foreign, (y, weights))
        return predictions_and_truth(self._for_workers(X).predict, like, X, *truth)


def additions_of(model: Predicting) -> tuple[Horizon | None, Recall | None]:
    """What a fitted table estimator predicts with beside its encoder and its weighted models."""
    horizon, recall = model._horizon, model._recall
    return Horizon(**horizon) if horizon else None, Recall(**recall) if recall else None
