"""What a fitted regressor keeps to tell how sure it is."""

from typing import NamedTuple

import numpy as np


class Spread(NamedTuple):
    """The arrays of a `Posterior` for each distinct alpha, and each target's alpha and noise.

    The landmarks are the first centres, and `factors` follow the distinct alphas in ascending
    order. Where the variance comes from a row's neighbours, `weights` are those of the centres.
    """

    whitener: np.ndarray
    factors: list[np.ndarray]
    alphas: np.ndarray
    noise_variances: np.ndarray
    weights: np.ndarray | None = None
