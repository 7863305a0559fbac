"""Rows with their splits and folds, the scorer of predictions, and the walker of pipelines."""

from .dataset import Dataset
from .folds import Fold
from .pipelines import Chain
from .preprocessing import Preprocessed
from .scoring import Scorer, Trial, Verdict, chosen_classes, measure_of, probabilities_of
from .splits import (
    ENOUGH_TESTED,
    MOST_ROWS,
    MOST_TESTED,
    N_FOLDS,
    default_splits,
    given_splits,
    mean_by_row,
)
