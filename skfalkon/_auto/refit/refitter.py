"""Fits the recipes of an earlier tuning to a table, with no splits and no trials."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone

from ..._estimators import BaseFalkon
from ..._tables import TableEncoder, outputs_of
from ..._tuning import Candidate, Clock
from ..._tuning.fits import Values
from ..._validation import Dataset, Scorer
from ..growth import Capacity
from ..last_fits import last_fits
from ..later import Horizon, Timeline
from ..recipes import TableSize, recipe_of
from .record import Tuned, TuningRecord, unit_of_alpha
from .units import carried


@dataclass(frozen=True)
class Refitter:
    """The `rows` are the raw `table` as the `encoder` gives it. The recipes vary the `model`."""

    tuning: TuningRecord
    model: BaseFalkon
    table: Dataset
    encoder: TableEncoder
    rows: Dataset
    size: TableSize

    def _recipe(self, record: dict[str, Any]) -> Candidate:
        seed = self.model.random_state + record["seed"]
        model = clone(self.model).set_params(
            loss=record["loss"], n_centers=record["n_centers"], random_state=seed
        )
        return replace(recipe_of(self.size, model, record["kernel"]), name=record["name"])

    def _values(self, record: dict[str, Any], recipe: Candidate) -> Values:
        alpha = record["alpha"] * unit_of_alpha(recipe.model, self.rows) / record["unit_of_alpha"]
        values = {"alpha": alpha, "gamma": record["gamma"], "warp": record["warp"]}
        outputs = outputs_of(self.encoder)
        return carried(values, record["landmarks"], outputs, self.rows.X, recipe.kernel.power)

    def _fitted(
        self, records: list[dict[str, Any]], rows: Dataset, clock: Clock
    ) -> list[BaseFalkon]:
        capacity, recipes = Capacity(*rows.X.shape), {}
        for record in records:
            recipe = self._recipe(record)
            n_centers = capacity.last_centers(
                recipe, record["n_trained"], clock.left / len(records)
            )
            recipes[recipe.with_centers(n_centers)] = self._values(record, recipe)
        return last_fits(recipes, rows, clock)

    def run(self, scorer: Scorer, clock: Clock) -> tuple[Tuned, Horizon | None]:
        """A table that spans too little time gets only the first blend."""
        records = [each for each in self.tuning.recipes if each["weight"]]
        later = [each for each in self.tuning.recipes if not each["weight"]]
        time = self.tuning.time
        line = time and Timeline(self.table, self.encoder, self.rows, scorer, time["place"])
        horizon = line.horizon(time["changes"]) if time and line and line.is_long_enough else None
        later = later if horizon else []
        models = self._fitted(records, self.rows, clock.share(len(records) / len(records + later)))
        if later and line and horizon:
            models += self._fitted(later, line.without_trend(horizon), clock)
        keys = "weight", "later_weight" if horizon else "weight"
        weights = (np.array([each[key] for each in records + later]) for key in keys)
        return Tuned(models, *weights), horizon
