"""What a `scoring` asks of a fit beside the blend's weights: a loss, or a threshold."""

from .loss import Aim, aim_of
from .threshold import best_threshold, crossed_thresholds, wants_threshold
