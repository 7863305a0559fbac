"""Rows with their splits and folds, the scorer of predictions, and the walker of pipelines."""

from .dataset import Dataset
from .folds import Fold
from .scoring import Scorer, Trial, Verdict
