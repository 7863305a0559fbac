"""One linear model of a whole table with text, whose cross-fitted score is one more output.

A column's own encoding mixes its effect with those of the columns that go with it. This model
takes every word, level and number at once, and so tells them apart.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from .kinds import Category, Coding, Fitted, Number, Text
from .targets import Target

# A number's effect is a broken line with these knots, in standard deviations.
_KNOTS = np.linspace(-2, 2, 9)
_ALPHA = 2.0
# The score must take this share off the error of a linear model of the other outputs.
_LEAST_GAIN = 0.02
# That is tested on so many rows. Beyond so many columns, it would take too long for one row.
_MOST_COMPARED, _MOST_COLUMNS = 10_000, 100


def _terms(coding: Coding, read: Any) -> list[Any]:
    """A column's blocks of features. A vector has each row's level, and stands for indicators."""
    if isinstance(coding, Text):
        return [read.terms, *(_terms(coding.category, read.levels) if coding.category else ())]
    if isinstance(coding, Category):
        return [read]
    if not isinstance(coding, Number):
        return []
    values = np.asarray(read[:, 0] if coding.words else read, np.float64)
    scaled = coding.scaling(np.where(np.isfinite(values), values, coding.scaling.median))
    distances = abs(scaled.clip(_KNOTS[0], _KNOTS[-1])[:, None] - _KNOTS) / (_KNOTS[1] - _KNOTS[0])
    return [np.maximum(1 - distances, 0)]


def _as_matrix(block: Any) -> sp.csr_array:
    if block.ndim == 2:
        return sp.csr_array(block, dtype=np.float32)
    ones, starts = np.ones(len(block), np.float32), np.arange(len(block) + 1)
    return sp.csr_array((ones, block, starts), (len(block), block.max() + 2))


def _effect(block: Any, coef: np.ndarray) -> np.ndarray:
    """A level that had no rows gets the last coefficient, which is zero."""
    return np.asarray(block @ coef if block.ndim == 2 else coef[np.minimum(block, len(coef) - 1)])


class LinearScore(NamedTuple):
    """The coefficients of each block, and each column's share of the score's variance."""

    coefs: list[np.ndarray]
    intercept: np.ndarray
    shares: np.ndarray

    def __call__(self, codings: Sequence[Coding], read: Sequence[Any]) -> np.ndarray:
        blocks = (block for pair in zip(codings, read, strict=True) for block in _terms(*pair))
        return np.asarray(sum(map(_effect, blocks, self.coefs), self.intercept))

    def by_column(self, codings: Sequence[Coding], read: Sequence[Any], n_rows: int) -> np.ndarray:
        """What each column adds to the intercept, in the shape (rows, columns, targets)."""
        added, coefs = np.zeros((n_rows, len(codings), len(self.intercept))), iter(self.coefs)
        for place, pair in enumerate(zip(codings, read, strict=True)):
            added[:, place] = sum(_effect(block, next(coefs)) for block in _terms(*pair))
        return added


def could_help(fitted: Sequence[Fitted]) -> bool:
    """Only tables with text get it: on one of many levels and no text, it raised the error."""
    return 1 < len(fitted) <= _MOST_COLUMNS and any(isinstance(f.coding, Text) for f in fitted)


def fit_score(
    fitted: Sequence[Fitted], regress: Callable[[Any, float], tuple[np.ndarray, np.ndarray]]
) -> tuple[LinearScore, np.ndarray]:
    """The score, and its cross-fitted values for the training rows, by `Target.regress`."""
    blocks = [
        (j, block) for j, each in enumerate(fitted) for block in _terms(each.coding, each.rows)
    ]
    matrices = [_as_matrix(block) for _, block in blocks]
    coef, crossed = regress(sp.hstack(matrices, "csr"), _ALPHA)
    *coefs, intercept = np.split(coef, np.cumsum([matrix.shape[1] for matrix in matrices]))
    variances = [
        (matrix @ own).var(axis=0).sum() for matrix, own in zip(matrices, coefs, strict=True)
    ]
    shares = np.bincount([j for j, _ in blocks], variances, len(fitted))
    return LinearScore(coefs, intercept[0], shares / (shares.sum() or 1)), crossed


def helps(crossed: np.ndarray, outputs: Callable[[slice], np.ndarray], target: Target) -> bool:
    """Whether these scores of held-out rows say more than all the other `outputs` do."""
    some = slice(0, len(crossed), -(-len(crossed) // _MOST_COMPARED))
    y = np.array(target.values).T[some]
    X = np.c_[np.ones(len(y)), outputs(some)]
    errors = []
    for design in (X, np.c_[X, crossed[some]]):
        coef, _, rank, _ = np.linalg.lstsq(design, y, 1e-7)
        errors.append(np.square(y - design @ coef).sum() / max(len(y) - rank, 1))
    return bool(errors[1] < (1 - _LEAST_GAIN) * errors[0])
