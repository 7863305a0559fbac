"""What a fitted table estimator predicts with."""

from .blends import Predicting, additions_of
from .recall import NEARNESS, Recall
