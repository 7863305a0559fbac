"""Kernel machines for scikit-learn users whose data is too big for KernelRidge and SVC."""

from ._estimators import FalkonClassifier, FalkonRegressor

__version__ = "0.1.0"

__all__ = ["FalkonClassifier", "FalkonRegressor"]
