"""Kernel machines for scikit-learn users whose data is too big for KernelRidge and SVC."""

from ._auto import AutoFalkonClassifier, AutoFalkonRegressor
from ._estimators import FalkonClassifier, FalkonRegressor
from ._export import to_onnx, to_torch
from ._plots import DescentDisplay, EffectDisplay, MetricDisplay, WarpDisplay
from ._search import GradientKernelSearchCV
from ._tables import TableEncoder

__version__ = "0.1.0"

__all__ = [
    "AutoFalkonClassifier",
    "AutoFalkonRegressor",
    "DescentDisplay",
    "EffectDisplay",
    "FalkonClassifier",
    "FalkonRegressor",
    "GradientKernelSearchCV",
    "MetricDisplay",
    "TableEncoder",
    "WarpDisplay",
    "to_onnx",
    "to_torch",
]
