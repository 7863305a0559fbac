"""The gradient search: a meta-estimator around a descent on the hyperparameters."""

from .plots import DescentDisplay, MetricDisplay
from .search import GradientKernelSearchCV
