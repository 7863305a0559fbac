"""The members of a table estimator that explain it."""

from abc import abstractmethod
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from ..._compat import cached_property
from ..._tables import TableEncoder, output_groups
from .importances import sensitivities


class Explaining:
    """Explains a blend of kernel models in terms of the table's own columns."""

    encoder_: TableEncoder
    estimators_: list[Any]

    @abstractmethod
    def _blend(self, encoded: np.ndarray) -> np.ndarray:
        """The blend for rows among the training dates."""

    @cached_property
    def feature_importances_(self) -> np.ndarray:
        """For each input column, its share of what moves the predictions."""
        check_is_fitted(self, "estimators_")
        masks, shares = output_groups(self.encoder_)
        importances = sensitivities(self._blend, self.estimators_[0].centers_, masks) @ shares
        return np.asarray(importances / (importances.sum() or 1))
