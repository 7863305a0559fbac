"""The self-tuning estimators of raw tables: their recipes, trials, blend and importances."""

from .classifier import AutoFalkonClassifier
from .regressor import AutoFalkonRegressor
