"""One map for all rows, from those that the folds learned on encodings of their own."""

from typing import Any

import numpy as np

from .._model.link import Curve
from .fits import Values


def _carried(
    pair: tuple[np.ndarray, np.ndarray] | None, before: np.ndarray, now: np.ndarray
) -> Curve | None:
    """A warp of the column `before`, as one of the same rows encoded as they are `now`.

    It goes by ranks. Any encoder keeps those of a number, and nearly those of a target encoding.
    """
    if pair is None:
        return None
    ranks = np.searchsorted(np.sort(before), pair[0]).clip(max=len(now) - 1)
    knots, first = np.unique(np.sort(now)[ranks], return_index=True)
    return Curve(knots, pair[1][first]) if len(knots) > 1 else None


def _mean_warp(curves: list[Curve | None], shares: np.ndarray) -> Any:
    """The weighted mean of warps, of which None is the identity."""
    if not any(curves):
        return None
    knots = np.unique(np.concatenate([curve.knots for curve in curves if curve]))
    images = shares @ [curve(knots) if curve else knots for curve in curves]
    return knots, np.maximum.accumulate(images)  # Rounding must not make it fall.


def consensus(
    learned: list[Values], encodings: list[tuple[np.ndarray, np.ndarray]], power: int
) -> Values:
    """The mean of the folds' maps.

    `encodings` has each fold's rows as its own encoder gave them, and as the final one does.
    The mean is steadier than any one of them, and no descent on all rows has to be paid for.
    """
    alpha = float(np.exp(np.mean([np.log(values["alpha"]) for values in learned])))
    gammas = np.array([values["gamma"] for values in learned])
    scales = (gammas if gammas.ndim == 2 else np.diagonal(gammas, 0, 1, 2)) ** (1 / power)
    inverse = 1 / np.where(scales > 0, scales, np.inf)
    curves = []
    for values, (before, now), own in zip(learned, encodings, scales, strict=True):
        pairs = values["warp"] or [None] * len(own)
        curves.append(list(map(_carried, pairs, before.T, now.T)))
        spread = now.std(axis=0)
        # A column that was constant in the fold keeps the scale that the descent started with.
        varies = (spread > 0) & (np.ptp(before, axis=0) > 0)
        plain = np.array([curve is None for curve in curves[-1]]) & varies
        own[plain] *= before.std(axis=0)[plain] / spread[plain]
    shares = (scales + 1e-300) / (scales + 1e-300).sum(axis=0)
    warp = list(map(_mean_warp, zip(*curves, strict=True), shares.T))
    scale = scales.mean(axis=0)
    gamma = scale**power
    if gammas.ndim == 3:
        correlation = np.mean(gammas * inverse[:, None] * inverse[:, :, None], axis=0)
        np.fill_diagonal(correlation, 1)  # A fold that ignores a column has left a 0 there.
        gamma = (correlation + correlation.T) / 2 * np.outer(scale, scale)
    return {"alpha": alpha, "gamma": gamma, "warp": warp if any(warp) else None}
