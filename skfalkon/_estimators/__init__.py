"""The scikit-learn estimators."""

from .base import BaseFalkon, fitted_copy
from .classifier import FalkonClassifier
from .regressor import FalkonRegressor
