"""The gradient search: a meta-estimator around a descent on the hyperparameters."""

from .search import GradientKernelSearchCV
