"""The scikit-learn estimators."""

from .base import BaseFalkon, fit_for, fitted_copy, fitted_parts
from .classifier import FalkonClassifier
from .fitting.progress import Caller
from .regressor import FalkonRegressor
