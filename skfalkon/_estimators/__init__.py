"""The scikit-learn estimators."""

from .base import BaseFalkon
from .classifier import FalkonClassifier
from .regressor import FalkonRegressor

__all__ = ["BaseFalkon", "FalkonClassifier", "FalkonRegressor"]
