"""Makes the errors on a few held-out stretches speak for other stretches, at any distance."""

import numpy as np

from .band import Errors

# The variance of the errors doubles at one of these distances, in shares of the training span. The
# longest is 1, since no held-out stretch can show that the far future is as safe as the near one.
_DOUBLING_DISTANCES = 2.0 ** -np.arange(7)


def widths(distances: np.ndarray, doubling: float) -> np.ndarray:
    """How the errors grow with the distance from the training dates, as a random walk's do."""
    return np.asarray(np.sqrt(1 + distances / doubling))


def widened(
    errors: Errors, distances: np.ndarray, stretches: np.ndarray, usual: Errors
) -> tuple[Errors, float]:
    """The errors with wider `widths`, and the distance at which their variance doubles.

    A whole stretch can lie higher or lower than the `usual` errors, and the next could as well lie
    the other way. So each stretch counts twice: as it was, and with its level reversed.
    """
    sizes = abs(errors.residuals) + 1e-300

    def misfit(doubling: float) -> float:
        """The negative log likelihood under a Laplace distribution."""
        own = widths(distances, doubling)
        size, width = np.average([sizes / own, np.log(own)], 1, errors.weights)
        return float(np.log(size) + width)

    doubling, levels = min(_DOUBLING_DISTANCES, key=misfit), np.empty(len(sizes))
    for own in stretches == np.unique(stretches)[:, None]:
        levels[own] = np.median(errors.residuals[own]) - usual.quantile(0.5)
    levels *= errors.widths
    errors = errors._replace(widths=errors.widths * widths(distances, doubling))
    return Errors(
        *map(np.concatenate, zip(errors, errors.shifted(2 * levels), strict=True))
    ), doubling
