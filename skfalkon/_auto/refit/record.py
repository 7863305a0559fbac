"""The record that `tuning_` is, and whether it suits another estimator and its table."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier

from ..._estimators import BaseFalkon
from ..._estimators.input import loss_of
from ..._state import FORMAT_VERSION
from ..._validation import Dataset
from ..later import LaterBlend
from ..training import Blend
from ..whole import WholeTable
from .units import Points, knots_of

# These parameters decide what is tuned. The others only say how to tune, or how to compute.
_SETTINGS = (
    "loss", "quantile", "power", "class_weight", "scoring",
    "categorical_features", "text_features", "time_feature",
)  # fmt: skip
_LEARNED = "alpha", "gamma", "warp"


class Tuned(NamedTuple):
    """The fitted models, and their weights among the training dates and far from them."""

    estimators: list[BaseFalkon]
    weights: np.ndarray
    later_weights: np.ndarray

    @classmethod
    def of(cls, first: Blend, later: Blend) -> "Tuned":
        members = first.members | later.members
        weights = (dict(zip(b.members, b.weights, strict=True)) for b in (first, later))
        by_model = (np.array([each.get(recipe, 0.0) for recipe in members]) for each in weights)
        return cls(list(members.values()), *by_model)


def unit_of_alpha(model: BaseFalkon, rows: Dataset) -> float:
    """The order of a row's curvature. It changes with the units of the weights, and of counts."""
    mean = float(np.average(rows.y, 0, rows.weights).mean()) if rows.classes is None else 0.0
    weight = 1.0 if rows.weights is None else float(rows.weights.mean())
    return weight * loss_of(model).usual_curvature(mean)


def recipes_of(
    first: Blend, later: LaterBlend | None, whole: WholeTable, seed: int
) -> list[dict[str, Any]]:
    """A record of each model of the blends."""
    second, records = later.blend if later else first, []
    members, (_, *weights) = first.members | second.members, Tuned.of(first, second)
    for (recipe, model), weight, later_weight in zip(members.items(), *weights, strict=True):
        values = {name: getattr(model, name) for name in _LEARNED}
        n_sized = recipe.n_sized or (first if weight else second).n_trained
        records.append(
            {"name": recipe.name, "kernel": model.kernel, "loss": model.loss, **values}
            | {"weight": float(weight), "later_weight": float(later_weight)}
            | {"n_centers": recipe.model.n_centers, "seed": model.random_state - seed}
            | {"n_trained": whole.n_rows if recipe.model.n_centers == "all" else n_sized}
            | {"unit_of_alpha": unit_of_alpha(model, whole.rows)}
            | {"knots": knots_of(model.warp, whole.encoder)}
        )
    return records


def settings_of(estimator: Any) -> dict[str, str]:
    """As text, the parameters that decide what is tuned, unless they have their defaults."""
    settings = {}
    for name in vars(estimator).keys() & _SETTINGS:
        # A function is known by its name, and not by its address, which a copy does not share.
        text = re.sub(" at 0x[0-9a-fA-F]+", "", repr(np.asarray(getattr(estimator, name)).tolist()))
        if text != repr(getattr(type(estimator), name)):
            settings[name] = text
    return dict(sorted(settings.items()))


@contextmanager
def schema_from_tuning() -> Iterator[None]:
    """For an encoder with a tuning's schema. Its errors then name the parameter that was given."""
    try:
        yield
    except ValueError as error:
        if "schema=None" not in str(error):
            raise
        message = str(error).replace("The schema", "The tuning")
        raise ValueError(message.replace("schema=None", "tuning=None")) from None


@dataclass(frozen=True)
class TuningRecord:
    """Its fields are the keys of `tuning_`. They hold no estimator, which `clone` would empty."""

    settings: dict[str, str]
    #: The regressor's loss, or the classifier's class weights.
    aim: dict[str, Any]
    #: The classes, or the number of targets.
    targets: list[Any] | int
    schema: dict[str, Any]
    marks: Points
    recipes: list[dict[str, Any]]
    #: The time's place among the encoded columns, and what `Horizon.changed` was given.
    time_place: int | None
    horizon_changes: list[str]
    #: What came of the held-out errors: a threshold, or shifts and intervals.
    errors: dict[str, Any]
    #: The name of the score, `cv_results_` and `later_score_`.
    scores: dict[str, Any]
    #: Whether the rows were in time order.
    ordered: bool
    seed: int
    format: int = FORMAT_VERSION

    @classmethod
    def given_to(cls, estimator: Any) -> "TuningRecord":
        """The estimator's `tuning`, if its other parameters agree with that."""
        given = estimator.tuning
        if given.get("format", 0) > FORMAT_VERSION:
            raise ValueError("tuning is from a later release of skfalkon. Upgrade to use it.")
        known = given.keys() == {field.name for field in fields(cls)}
        if not known or isinstance(given["targets"], list) != is_classifier(estimator):
            raise ValueError(
                f"tuning must be the tuning_ of a fitted {type(estimator).__name__}, or None."
            )
        tuning = cls(**given)
        agreed = {name: repr(value) for name, value in tuning.aim.items()} | tuning.settings
        for name, text in settings_of(estimator).items():
            if text != agreed.get(name):
                raise ValueError(
                    f"{name}={text} differs from what the tuning was made with, which is "
                    f"{agreed.get(name, 'the default')}. Leave {name} out, or tune again with "
                    "tuning=None."
                )
        return tuning

    def check(self, targets: list[Any] | int) -> None:
        """Refuse a table with other targets. It may lack some classes, or have new ones."""
        if isinstance(targets, list) and isinstance(self.targets, list):
            if not set(targets) & set(self.targets):
                raise ValueError(
                    f"The tuning is for the classes {self.targets[:5]}, but y has {targets[:5]}. "
                    "Use the same labels, or tune again with tuning=None."
                )
        elif targets != self.targets:
            raise ValueError(
                f"The tuning is for {self.targets} target(s), but y has {targets}. Give as many, "
                "or tune again with tuning=None."
            )
