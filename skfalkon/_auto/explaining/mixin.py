"""The members of a table estimator that explain it."""

import copy
from functools import partial
from itertools import compress
from typing import Any

import numpy as np
from sklearn.utils import Bunch
from sklearn.utils.validation import check_is_fitted

from ..._compat import cached_property, take_rows
from ..._dask import is_dask
from ..._tables import Separable, output_groups
from ..._validation import Dataset
from ..._validation.folds import quietly
from ..importances import sensitivities
from ..predicting import Predicting
from .background import pool_of, representatives
from .shapley import Walks

# Warping a row for one model takes about as long as this many of its kernel entries.
_ENTRIES_OF_A_WARP = 2000


class Explanation(Bunch):
    """A plain `Bunch` would give the method of a dict for the attribute `values`."""

    @property
    def values(self) -> np.ndarray:
        return np.asarray(self["values"])


class Explaining(Predicting):
    """Explains a blend of kernel models in terms of the table's own columns."""

    @cached_property
    def feature_importances_(self) -> np.ndarray:
        """For each input column, its share of what moves the predictions."""
        check_is_fitted(self, "estimators_")
        masks, shares = output_groups(self.encoder_)
        importances = sensitivities(self._blend, self.estimators_[0].centers_, masks) @ shares
        return np.asarray(importances / (importances.sum() or 1))

    def explain(self, X: Any) -> Bunch:
        """Split each row's prediction into the Shapley values of the input columns.

        A row is compared with a background of training rows that was chosen at `fit`. Read more
        in the :doc:`user guide </explaining>`.

        Parameters
        ----------
        X : {dataframe, array-like} of shape (n_samples, n_features)
            A table with the columns that `fit` had.

        Returns
        -------
        explanation : Bunch
            What ``shap.Explanation(**explanation)`` takes. For classes or several targets,
            `values` and `base_values` have a last axis like that of the predictions.

            values : ndarray of shape (n_samples, n_features)
                What each column adds. With `base_values`, a row of them adds up to `predict`,
                or for a classifier to `predict_proba`.
            base_values : ndarray of shape (n_samples,)
                The background's mean prediction, which is the same for every row.
            data : ndarray of shape (n_samples, n_features)
                The cells as they were read: numbers, durations in seconds, and the rest as text.
            feature_names : list of str
                The columns' names. A sparse matrix has those of its fullest columns, and
                "sparse" for the whole, whose `data` is its number of stored values.
        """
        check_is_fitted(self, "estimators_")
        if is_dask(X):
            raise TypeError("explain takes rows in memory. Pass some of them, such as X.head(100).")
        form = Separable(self.encoder_)
        walks, values, cells = self._walks(form), [], []
        for shown, encoded, rows in form.blocks(X):
            predictions = self._predicted(encoded)
            values.append(walks.values(rows, predictions.reshape(len(rows), -1)))
            cells.append(shown)
        data, shape = np.concatenate(cells), predictions.shape[1:]
        return Explanation(
            values=np.concatenate(values).reshape(*data.shape, *shape),
            base_values=np.full((len(data), *shape), walks.base_value.reshape(shape)),
            data=data,
            feature_names=list(self.encoder_.column_to_kind_),
        )

    def _predicted_in(self, form: Separable, rows: np.ndarray) -> np.ndarray:
        return self._predicted(form.encoded(rows)).reshape(len(rows), -1)

    def _used_outputs(self, n_outputs: int) -> np.ndarray:
        """The mask of the encoded columns that can move a prediction. The recall reads them all."""
        used = np.full(n_outputs, self._recall is not None)
        for gamma in (each.gamma_ for each in self.estimators_):
            used |= (np.diag(gamma) if np.ndim(gamma) == 2 else gamma) != 0
        if self._horizon is not None:
            used[self._horizon["place"]] = True
        return used

    def _background_among(self, form: Separable, rows: np.ndarray, pool: np.ndarray) -> np.ndarray:
        encoded = form.encoded(rows)
        predictions = self._predicted(encoded).reshape(len(rows), -1)
        used = encoded[:, self._used_outputs(form.n_outputs)]
        return rows[pool[representatives(used[pool], predictions[pool])]]

    def _record_background(self, table: Dataset) -> None:
        places, pool = np.unique(pool_of(table.n_rows, table.given_weights), return_inverse=True)
        form = Separable(self.encoder_)
        with quietly():
            rows = np.concatenate([rows for *_, rows in form.blocks(take_rows(table.X, places))])
        self._background = self._background_among(form, rows, pool)

    def _walks(self, form: Separable) -> Walks:
        # A model from an earlier release has no background, but its centres are training rows.
        if (background := getattr(self, "_background", None)) is None:
            rows = form.of_encoded(self.estimators_[0].centers_)
            background = self._background_among(form, rows, pool_of(len(rows), None))
        used = form.inputs_behind(self._used_outputs(form.n_outputs))
        (smooth := copy.copy(self))._recall = None
        predict, without_recall = (partial(each._predicted_in, form) for each in (self, smooth))
        walks = Walks(predict, without_recall, background, form.sources, used)
        members = compress(self.estimators_, self.weights_)
        return walks.sized(sum(len(each.centers_) + _ENTRIES_OF_A_WARP for each in members))
