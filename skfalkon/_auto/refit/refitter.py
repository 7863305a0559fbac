"""Fits the recipes of an earlier tuning to a table, with no splits and no trials."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone

from ..._estimators import BaseFalkon
from ..._tuning import Candidate, Clock
from ..._tuning.fits import Values
from ..._validation import Scorer
from ..last_fits import last_fits
from ..later import Horizon, Timeline
from ..recipes import TableSize, recipe_of
from ..whole import WholeTable
from .record import Tuned, TuningRecord, unit_of_alpha
from .units import Units


@dataclass(frozen=True)
class Refitter:
    """The recipes vary the `model`."""

    tuning: TuningRecord
    model: BaseFalkon
    whole: WholeTable
    size: TableSize
    units: Units

    def _recipe(self, record: dict[str, Any]) -> Candidate:
        seed = self.model.random_state + record["seed"]
        model = clone(self.model).set_params(
            loss=record["loss"], n_centers=record["n_centers"], random_state=seed
        )
        return replace(recipe_of(self.size, model, record["kernel"]), name=record["name"])

    def _values(self, record: dict[str, Any], recipe: Candidate) -> Values:
        alpha = (
            record["alpha"] * unit_of_alpha(recipe.model, self.whole.rows) / record["unit_of_alpha"]
        )
        values = {"alpha": alpha, "gamma": record["gamma"], "warp": record["warp"]}
        return self.units.carried(values, record["knots"], recipe.kernel.power)

    def _fitted(
        self, records: list[dict[str, Any]], whole: WholeTable, clock: Clock
    ) -> list[BaseFalkon]:
        capacity, recipes = whole.capacity, {}
        for record in records:
            recipe = self._recipe(record)
            n_centers = capacity.last_centers(
                recipe, record["n_trained"], clock.left / len(records)
            )
            recipes[recipe.with_centers(n_centers)] = self._values(record, recipe)
        return last_fits(recipes, whole.everything, clock)

    def _timeline(self, scorer: Scorer) -> Timeline | None:
        """None if the tuning has no time, or if this table spans too little of it."""
        if self.tuning.time_place is None:
            return None
        line = Timeline(self.whole, scorer, self.tuning.time_place)
        return line if line.is_long_enough else None

    def run(self, scorer: Scorer, clock: Clock) -> tuple[Tuned, Horizon | None]:
        first = [each for each in self.tuning.recipes if each["weight"]]
        if (line := self._timeline(scorer)) is None:
            weights = np.array([each["weight"] for each in first])
            return Tuned(self._fitted(first, self.whole, clock), weights, weights.copy()), None
        records, horizon = self.tuning.recipes, line.horizon(self.tuning.horizon_changes)
        models = self._fitted(first, self.whole, clock.share(len(first) / len(records)))
        if later := records[len(first) :]:
            models += self._fitted(later, line.without_trend(horizon), clock)
        both = (np.array([each[key] for each in records]) for key in ("weight", "later_weight"))
        return Tuned(models, *both), horizon
