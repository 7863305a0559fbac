"""Fits a recipe at its real size on every fold, with a few alphas and widths."""

import time
from typing import Any

import numpy as np
from sklearn.base import clone

from ..._estimators import BaseFalkon
from ..._estimators.fitting import automatic_n_centers
from ..._estimators.input import read
from ..._model import KernelParameters
from ..._search.tuning.finish import FAILED, Factors, RealFits, Verdict, best_factors
from .descents import Values
from .folds import Fold
from .recipes import Recipe
from .scores import HeldOut, probabilities_of

# A trial must lower the loss by this share to be followed by another in its direction.
_LEAST_GAIN = 0.005
# Several folds keep their matrices between trials only if those take no more bytes than this.
_MOST_KEPT = 2**30


def rescaled(values: Values, factors: Factors) -> Values:
    return values | {"gamma": values["gamma"] * factors[0], "alpha": values["alpha"] * factors[1]}


def _fit_cost(n_rows: int, n_centers: int | str) -> float:
    """The time of a fit, in units of the kernel entries of one with the usual centres."""
    usual = min(n_rows, automatic_n_centers(n_rows))
    if n_centers == "all":
        return n_rows * (usual + n_rows / 2)
    return n_rows * (usual if n_centers == "auto" else int(n_centers) ** 2 / usual)


class Trials:
    """A recipe, what it `learned` on each fold, and its `predictions` under some factors."""

    def __init__(
        self,
        recipe: Recipe,
        model: BaseFalkon,
        learned: list[Values],
        folds: list[Fold],
        held: HeldOut,
    ) -> None:
        self.recipe, self.learned, self._folds, self._held = recipe, learned, folds, held
        self.model = clone(model).set_params(**recipe.params)
        self.kernel = KernelParameters.of(self.model).build()
        self.predictions: dict[Factors, np.ndarray] = {}
        #: The factors for the fit on all rows.
        self.factors: Factors = (1.0, 1.0)
        #: The centres for that fit.
        self.n_centers: int | str = self.model.n_centers
        #: The seconds that the slowest trial took, on all folds.
        self.longest = 0.0
        self._fits: list[RealFits] = []
        n_bytes = 16 * sum(len(fold.train.y) ** 2 for fold in folds)
        self._keeps = model.memory_limit is None and (len(folds) == 1 or n_bytes <= _MOST_KEPT)

    def _fits_on(self, fold: Fold, **params: Any) -> RealFits:
        model = clone(self.model).set_params(**params)
        rows, task = read(model, fold.train.X, fold.train.y, fold.train.weights)
        return RealFits(model, rows, task)

    def _predict(self, model: Any, X: np.ndarray) -> np.ndarray:
        if (classes := self._held.classes) is None:
            return np.reshape(model.predict(X), (len(X), -1))
        # A class that the fold lacks is given half a row's share.
        probabilities = probabilities_of(classes, model, X, 0.5 / len(model.centers_))
        return np.asarray(probabilities / probabilities.sum(axis=1, keepdims=True))

    def run(self, factors: Factors) -> Verdict:
        if factors not in self.predictions:
            began, parts = time.monotonic(), []
            self._fits = self._fits or list(map(self._fits_on, self._folds))
            for fits, values, fold in zip(self._fits, self.learned, self._folds, strict=True):
                model = fits.fit(rescaled(values, factors), factors[0])
                parts.append(self._predict(model, fold.test.X))
                if not self._keeps:
                    fits.release()
            self.predictions[factors] = np.concatenate(parts)
            self.longest = max(self.longest, time.monotonic() - began)
        return Verdict(-self._held.loss(self.predictions[factors]))

    def finish(self, deadline: float, most_trials: float) -> None:
        """Settle the factors. A trial is not begun unless it should end by the deadline."""

        def score(gamma_factor: float, alpha_factor: float) -> Verdict:
            factors = gamma_factor, alpha_factor
            late = (
                time.monotonic() + self.longest > deadline or len(self.predictions) >= most_trials
            )
            try:
                return FAILED if late and factors not in self.predictions else self.run(factors)
            except (FloatingPointError, np.linalg.LinAlgError):
                return FAILED

        # With every row a centre, a narrower kernel does what a lower alpha would, and sooner.
        all_rows = self.model.n_centers == "all"
        self.factors = best_factors(score, self.kernel, True, not all_rows, _LEAST_GAIN, all_rows)
        self._fits = []

    def _cost(self, n_centers: int | str) -> float:
        return sum(_fit_cost(len(fold.train.y), n_centers) for fold in self._folds)

    def trial_seconds(self, n_centers: int | str) -> float:
        """An estimate of a trial with other centres."""
        return self.longest * self._cost(n_centers) / self._cost(self.model.n_centers)

    def last_fit_seconds(self, n_rows: int, n_centers: int | str | None = None) -> float:
        """An estimate of the fit on all rows, by default with the centres that it is to have."""
        cost = _fit_cost(n_rows, n_centers or self.n_centers)
        return self.longest * cost / self._cost(self.model.n_centers)

    def on_all_rows(self) -> "Trials":
        """New trials with every row a centre, which start from the factors that these settled."""
        model = clone(self.model).set_params(n_centers="all")
        learned = [rescaled(values, self.factors) for values in self.learned]
        return Trials(self.recipe, model, learned, self._folds, self._held)

    def gain_from_centers(self) -> float:
        """The share of the best trial's loss that the first fold loses with half its centres."""
        factors = min(self.predictions, key=lambda key: self._held.loss(self.predictions[key]))
        fold, predictions = self._folds[0], self.predictions[factors].copy()
        half = automatic_n_centers(len(fold.train.y)) // 2
        fits = self._fits_on(fold, n_centers=half)
        own, model = slice(len(fold.test.y)), fits.fit(rescaled(self.learned[0], factors), 1.0)
        before = self._held.loss(predictions, own)
        predictions[own] = self._predict(model, fold.test.X)
        return self._held.loss(predictions, own) / before - 1 if before else 0.0

    def best(self, part: Any = slice(None)) -> np.ndarray:
        """The predictions of the trial that does best on some of the rows."""
        return min(self.predictions.values(), key=lambda each: self._held.loss(each, part))

    def least_loss(self) -> float:
        return self._held.loss(self.best())
