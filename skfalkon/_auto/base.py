"""What the two table estimators share: their parameters, and `fit`."""

import math
import warnings
from abc import ABCMeta, abstractmethod
from dataclasses import KW_ONLY, replace
from functools import partial
from numbers import Integral, Real
from typing import Any, ClassVar, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.metrics import check_scoring, get_scorer_names
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from .._compat import Interval, StrOptions, validate_params
from .._constructors import with_constructor
from .._estimators import BaseFalkon
from .._estimators.fitting import draw_seed
from .._estimators.input import Measure, Tally
from .._printing import ShortRepr, score_name
from .._runtime import DeviceSpec
from .._state import VersionedState, fitted_afresh
from .._tables import TableEncoder, outputs_of, positions_of
from .._tuning import Candidate, Clock
from .._tuning.limits import rows_within, tuning_within
from .._validation import Dataset, Scorer, mean_by_row, measure_of
from .._validation.folds import encode_table, quietly
from .aims import wants_threshold
from .explaining import Explaining
from .later import Horizon, LaterBlend, LaterTuner, Timeline, named_time, time_output
from .reading import kept_rows, splits_for
from .recipes import TableSize, recipes_for
from .refit import (
    Refitter,
    Tuned,
    TuningRecord,
    Units,
    marks_of,
    recipes_of,
    schema_from_tuning,
    settings_of,
)
from .summary import BlendSummary
from .training import Blend, Trainer, study_of
from .whole import Allowance, Change, Source, WholeTable, source_of

Self = TypeVar("Self", bound="BaseAuto")
_SHARED = "device", "memory_limit", "random_state", "verbose"
# Where a table has a time, the first blend leaves this share of `max_time` to the later one.
_LATER_SHARE = 0.4


@with_constructor
class BaseAuto(
    Explaining, BlendSummary, ShortRepr, VersionedState, BaseEstimator, metaclass=ABCMeta
):
    """An encoder, and a weighted mean of Falkon models. Subclasses say what y means."""

    #: The share of `max_time` that is kept for `_errors_of`.
    _errors_share: ClassVar[float] = 0.0
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **{name: BaseFalkon._parameter_constraints[name] for name in _SHARED},
        "categorical_features": TableEncoder._parameter_constraints["categorical_features"],
        "text_features": TableEncoder._parameter_constraints["text_features"],
        "time_feature": [str, Integral, None],
        "tuning": [dict, None],
        "cv": ["cv_object"],
        "scoring": [StrOptions(set(get_scorer_names())), callable, None],
        "max_time": [Interval(Real, 0, None, closed="right"), None],
        "n_jobs": [Integral, None],
    }

    _: KW_ONLY
    categorical_features: Any = "auto"
    text_features: Any = "auto"
    time_feature: str | int | None = "auto"
    tuning: dict[str, Any] | None = None
    cv: Any = None
    scoring: Any = None
    max_time: float | None = None
    n_jobs: int | None = None
    device: DeviceSpec = "auto"
    memory_limit: int | str | None = None
    random_state: int | np.random.RandomState | None = None
    verbose: int = 0

    @classmethod
    def _migrated(cls, state: dict[str, Any], version: int) -> dict[str, Any]:
        if version < 6 and "estimators_" in state:
            state = state | {"time_feature_": None, "_horizon": None, "_recall": None}
            state |= {"_out_of_fold": None, "_tuned_units": (1.0, 0.0)}
            state |= {"later_weights_": state["weights_"], "later_score_": state["best_score_"]}
        return {"text_features": "auto", "time_feature": "auto", "tuning": None} | state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.sparse = True
        return tags

    @abstractmethod
    def _chosen_aim(self) -> dict[str, Any]:
        """What the parameters say that the fits are to minimise."""

    @abstractmethod
    def _target_coding(self, table: Dataset, tally: Tally, aim: dict[str, Any]) -> Change:
        """Record what y holds, and give what makes the targets and weights that are fitted.

        The tally is of all rows, and the table may have only a sample of them.
        """

    @abstractmethod
    def _model(self, aim: dict[str, Any]) -> BaseFalkon:
        """The estimator that every recipe starts from."""

    @abstractmethod
    def _errors_of(
        self, whole: WholeTable, first: Blend, later: LaterBlend | None, seed: int, clock: Clock
    ) -> dict[str, Any]:
        """What is needed of the blends' errors on the encoded rows that they held out."""

    @abstractmethod
    def _record_errors(self, errors: dict[str, Any], whole: WholeTable) -> None:
        """Apply that to the models, which were fitted on this table."""

    def fit(
        self: Self, X: Any, y: Any, sample_weight: ArrayLike | None = None, groups: Any = None
    ) -> Self:
        """Encode, tune and blend. If that fails or is interrupted, the estimator stays as it was.

        Parameters
        ----------
        X : {dataframe, array-like} of shape (n_samples, n_features)
            A table of numbers, text and dates, which may have gaps; or a sparse matrix. The
            partitions of a Dask DataFrame or array are used where they lie.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            Targets. Only the regressor takes several.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights that are not negative, for the fits and the scores.
        groups : array-like of shape (n_samples,), default=None
            Rows of one group are never on both sides of a split, in the encoder and the
            minibatches either. If `cv` is a splitter, it must be one of groups.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        validate_params(self)
        clock, tuning = Clock(self.max_time or math.inf), None
        seed = draw_seed(self.random_state)
        if self.tuning is not None:
            tuning = TuningRecord.given_to(self)
            seed = tuning.seed if self.random_state is None else seed
        aim = tuning.aim if tuning else self._chosen_aim()
        model = self._model(aim).set_params(
            device=self.device, memory_limit=self.memory_limit, random_state=seed
        )
        given = X, y, sample_weight, groups
        with fitted_afresh(self), source_of(self, Allowance(model), *given) as source:
            source.code(self._target_coding(source.table, source.tally, aim))
            pilot = partial(self._pilot, model, seed)
            source.keep(*rows_within(source.table, clock, pilot, seed, source.n_elsewhere))
            with clock.showing(self.verbose):
                if tuning is None:
                    whole, tuning = self._tune(source, model, aim, clock)
                else:
                    whole = self._refit(tuning, source, model, clock)
            self._record_tuning(tuning)
            self._record_errors(tuning.errors, whole)
            self._record_recall(whole.local)
            self._record_background(whole.local)
        return self

    def _tune(
        self, source: Source, model: BaseFalkon, aim: dict[str, Any], clock: Clock
    ) -> tuple[WholeTable, TuningRecord]:
        """Fit the encoder and the blends."""
        seed, measure = model.get_params()["random_state"], measure_of(model)
        own_splits, reading = self.cv is not None, clock.limit(clock.left)
        table, splits = splits_for(
            source.table, source.kept, self.cv, source.groups, seed, measure.loss
        )
        whole = self._fit_encoder(source, table, model)
        whole, splits = whole.with_sample_of(splits, own_splits, seed)
        table, rows, size = whole.table, whole.rows, self._size(whole.rows, whole.n_inputs)
        model = clone(model).set_params(memory_limit=whole.memory_for_fits(len(splits)))
        times, recipes = self._possible_times(rows), recipes_for(size, model)
        recipes, splits = tuning_within(recipes, splits, own_splits, reading)
        folds = [whole.fold(split, len(splits)) for split in splits]
        scorer = self._scorer(table.take(np.concatenate([t for _, t in splits])), measure)
        descents = sum(recipe.descent_work(rows.n_rows) for recipe in recipes)
        maybe_later = clock.task("stretches of time", descents if times else 0)
        for_both = clock.share(1 - self._errors_share)
        for_first = for_both.share(1 - _LATER_SHARE if times else 1)
        trainer = Trainer(
            study_of(folds, scorer, model.memory_limit), scorer, whole, for_first, seed
        )
        first, later = trainer.run(recipes, self.n_jobs), None
        self._record_blends(Tuned.of(first, first), None)
        if (place := self._time_among(times)) is not None:
            maybe_later.expect(0)
            timeline = Timeline(whole, scorer, place)
            later = LaterTuner(trainer, timeline, for_both).run(first, recipes, self.n_jobs)
        if later is not None:
            self._record_blends(Tuned.of(first, later.blend), later.horizon)
        errors = self._errors_of(whole, first, later, seed, clock)
        places, predictions = first.held_out
        predictions = self._outer(predictions + errors.get("shifts", 0))
        predictions = predictions if size.n_classes else predictions.reshape(-1, *rows.y.shape[1:])
        places = places if whole.seen is None else whole.seen[places]
        self._out_of_fold: Any = source.n_given, source.places[source.kept][places], predictions
        # The scale and the shift from this encoder's columns to those of the tuning.
        self._tuned_units: Any = 1.0, 0.0
        scores = {"name": score_name(self.scoring, self._default_scoring), "results": first.results}
        tuning = TuningRecord(
            settings=settings_of(self),
            aim=aim,
            targets=self._targets(table),
            schema=self.encoder_.schema_,
            marks=marks_of(self.encoder_),
            recipes=recipes_of(first, later, whole, seed),
            time_place=place if later else None,
            horizon_changes=later.changes if later else [],
            errors=errors,
            scores=scores | {"later": (later.blend if later else first).score},
            ordered=table.ordered,
            seed=seed,
        )
        return whole, tuning

    def _refit(
        self, tuning: TuningRecord, source: Source, model: BaseFalkon, clock: Clock
    ) -> WholeTable:
        """Fit the encoder and the last models of an earlier tuning."""
        table = replace(kept_rows(source.table, source.kept), ordered=tuning.ordered)
        tuning.check(self._targets(table))
        seed, measure = model.get_params()["random_state"], measure_of(model)
        with schema_from_tuning():
            whole = self._fit_encoder(source, table, model, tuning.schema).with_any_sample(seed)
        model = clone(model).set_params(memory_limit=whole.memory_for_fits(0))
        scorer = Scorer(whole.table, getattr(self, "classes_", None), None, measure)
        units = Units(tuning.marks, self.encoder_, whole.rows.X)
        refitter = Refitter(tuning, model, whole, self._size(whole.rows, whole.n_inputs), units)
        self._record_blends(*refitter.run(scorer, clock))
        self._out_of_fold, self._tuned_units = None, (units.scale, units.shift)
        return whole

    def _targets(self, table: Dataset) -> list[Any] | int:
        return self.classes_.tolist() if is_classifier(self) else table.y.size // table.n_rows

    def _pilot(self, model: BaseFalkon, seed: int, sample: Dataset) -> Candidate:
        """Read a sample as the whole table will be read, and give the first recipe for it."""
        with quietly():
            rows = encode_table(sample.with_copies(), self._encoder(seed), measure_of(model))
        return recipes_for(self._size(rows, rows.X.shape[1]), model)[0]

    def _encoder(self, seed: int, schema: dict[str, Any] | None = None) -> TableEncoder:
        encoder = TableEncoder(
            categorical_features=self.categorical_features,
            text_features=self.text_features,
            schema=schema,
            random_state=seed,
        )
        encoder.set_output(transform="default")
        return encoder

    def _size(self, rows: Dataset, n_inputs: int) -> TableSize:
        n_classes = len(self.classes_) if is_classifier(self) else 0
        n_distinct = rows.n_rows if rows.copies is None else len(np.unique(rows.copies))
        n_targets = rows.y.size // rows.n_rows
        return TableSize(rows.n_rows, n_inputs, rows.X.shape[1], n_classes, n_distinct, n_targets)

    def _fit_encoder(
        self,
        source: Source,
        table: Dataset,
        model: BaseFalkon,
        schema: dict[str, Any] | None = None,
    ) -> WholeTable:
        encoder = self._encoder(model.get_params()["random_state"], schema)
        whole = source.encoded(table, encoder, Allowance(model))
        if not whole.n_columns:
            raise ValueError(
                "Every column of X is constant or empty, so there is nothing to learn from."
            )
        self.encoder_, self.n_features_in_ = encoder, encoder.n_features_in_
        if hasattr(encoder, "feature_names_in_"):
            self.feature_names_in_ = encoder.feature_names_in_
        return whole

    def _scorer(self, tested: Dataset, measure: Measure) -> Scorer:
        # The built-in scores also serve a split that lacks a class, or has one row.
        built_in = self.scoring in (None, self._default_scoring)
        scoring = None if built_in else check_scoring(self, self.scoring)
        scorer = Scorer(tested, getattr(self, "classes_", None), scoring, measure, self._outer)
        scorer.check()
        return replace(scorer, cuts=wants_threshold(scorer))

    def _possible_times(self, rows: Dataset) -> list[int]:
        places = named_time(self.encoder_, rows.X, self.time_feature)
        if self.cv is not None and self.time_feature not in ("auto", None):
            warnings.warn(
                f"time_feature={self.time_feature!r} is not used, since a cv gives one blend for "
                "all rows. Leave cv out to get a blend for later rows.",
                stacklevel=4,
            )
        return places if self.cv is None else []

    def _time_among(self, places: list[int]) -> int | None:
        """The encoded column that is the time, of those that `time_feature` allows."""
        if places and self.time_feature == "auto":
            return time_output(self.encoder_, places, self._blend, self.estimators_[0].centers_)
        return places[0] if places else None

    def _record_blends(self, tuned: Tuned, horizon: Horizon | None) -> None:
        self.estimators_, self.weights_, self.later_weights_ = tuned
        for member in self.estimators_:  # Their fits had a share of it.
            member.memory_limit = self.memory_limit
        self.time_feature_, self._horizon = None, None
        if horizon is not None:
            (source,) = outputs_of(self.encoder_)[horizon.place].sources
            names = getattr(self, "feature_names_in_", positions_of(self.encoder_))
            self.time_feature_, self._horizon = names[source], vars(horizon)

    def _record_tuning(self, tuning: TuningRecord) -> None:
        self.tuning_, self.cv_results_ = vars(tuning), tuning.scores["results"]
        self.best_score_ = float(self.cv_results_["mean_test_score"][-1])
        self.later_score_ = tuning.scores["later"] if self._horizon else self.best_score_

    @property
    def oof_predictions_(self) -> np.ndarray:
        """The blend's predictions of the training rows, by the splits that tested on them."""
        check_is_fitted(self, "estimators_")
        if self._out_of_fold is None:
            raise AttributeError(
                "This model has no oof_predictions_, since it was fitted with a tuning, which "
                "holds no rows out, or by an earlier release. Fit it with tuning=None and cv=5."
            )
        # Only the tested rows are kept, which are few of a large table's.
        return mean_by_row(*self._out_of_fold)
