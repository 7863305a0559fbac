"""What the two table estimators share: their parameters, `fit`, and the blend's outputs."""

import math
from abc import ABCMeta, abstractmethod
from dataclasses import KW_ONLY
from numbers import Integral, Real
from typing import Any, ClassVar, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, is_classifier
from sklearn.metrics import check_scoring, get_scorer_names
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from .._compat import Interval, StrOptions, cached_property, validate_params
from .._constructors import with_constructor
from .._estimators import BaseFalkon
from .._estimators.fitting import draw_seed
from .._runtime import DeviceSpec
from .._state import VersionedState, fitted_afresh
from .._tables import TableEncoder, outputs_of
from .._tuning import Clock
from .._validation import Dataset, Scorer, measure_of
from .._validation.folds import encode_table, table_fold
from .importances import sensitivities
from .reading import labelled_table, refuse_other_containers, splits_for
from .recipes import TableSize, recipes_for
from .summary import BlendSummary
from .training import Trainer, study_of

Self = TypeVar("Self", bound="BaseAuto")
_SHARED = "device", "memory_limit", "random_state", "verbose"


@with_constructor
class BaseAuto(BlendSummary, VersionedState, BaseEstimator, metaclass=ABCMeta):
    """An encoder, and a weighted mean of Falkon models. Subclasses say what y means."""

    #: The share of `max_time` that is kept for `_record_errors`.
    _errors_share: ClassVar[float] = 0.0
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **{name: BaseFalkon._parameter_constraints[name] for name in _SHARED},
        "categorical_features": TableEncoder._parameter_constraints["categorical_features"],
        "cv": ["cv_object"],
        "scoring": [StrOptions(set(get_scorer_names())), callable, None],
        "max_time": [Interval(Real, 0, None, closed="right"), None],
        "n_jobs": [Integral, None],
    }

    _: KW_ONLY
    categorical_features: Any = "auto"
    cv: Any = None
    scoring: Any = None
    max_time: float | None = None
    n_jobs: int | None = None
    device: DeviceSpec = "auto"
    memory_limit: int | str | None = None
    random_state: int | np.random.RandomState | None = None
    verbose: int = 0

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    @abstractmethod
    def _model(self) -> BaseFalkon:
        """The estimator that every recipe starts from."""

    @abstractmethod
    def _with_targets(self, table: Dataset, model: BaseFalkon) -> Dataset:
        """Record what y holds, and give the table as the recipes are to be fitted to it."""

    @abstractmethod
    def _member_output(self, estimator: Any, encoded: np.ndarray) -> np.ndarray:
        """What one of `estimators_` adds to the blend, before its weight."""

    def _record_errors(
        self, rows: Dataset, tested: np.ndarray, unseen: np.ndarray, seed: int, clock: Clock
    ) -> None:
        """Keep what is needed of the blend's `unseen` predictions for the `tested` encoded rows."""

    def fit(
        self: Self, X: Any, y: Any, sample_weight: ArrayLike | None = None, groups: Any = None
    ) -> Self:
        """Encode, tune and blend. If that fails or is interrupted, the estimator stays as it was.

        Parameters
        ----------
        X : {dataframe, array-like} of shape (n_samples, n_features)
            A table of numbers, text and dates, which may have gaps.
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
        clock, seed = Clock(self.max_time or math.inf), draw_seed(self.random_state)
        model = self._model().set_params(
            device=self.device, memory_limit=self.memory_limit, random_state=seed
        )
        # The built-in scores also serve a split that lacks a class, or has one row.
        built_in = self.scoring in (None, self._default_scoring)
        scoring = None if built_in else check_scoring(self, self.scoring)
        measure = measure_of(model)
        with fitted_afresh(self):
            table = self._with_targets(labelled_table(self, X, y, sample_weight, groups), model)
            table, splits = splits_for(table, self.cv, groups, seed)
            encoder = TableEncoder(
                categorical_features=self.categorical_features, random_state=seed
            )
            rows = encode_table(table, encoder.set_output(transform="default"), measure)
            classes = self.classes_ if is_classifier(self) else None
            n_classes = 0 if classes is None else len(classes)
            size = TableSize(rows.n_rows, encoder.n_features_in_, rows.X.shape[1], n_classes)
            if not size.n_outputs:
                raise ValueError(
                    "Every column of X is constant or empty, so there is nothing to learn from."
                )
            splits = splits[:1] if size.wide and self.cv is None else splits
            folds = [table_fold(table, split, encoder, measure) for split in splits]
            tested = np.concatenate([test for _, test in splits])
            scorer = Scorer(table.take(tested), classes, scoring, measure)
            scorer.check()
            recipes, study = recipes_for(size, model), study_of(folds, scorer, self.memory_limit)
            with clock.showing(2 * len(recipes) + 1, self.verbose):
                trainer = Trainer(study, scorer, rows, clock.share(1 - self._errors_share), seed)
                blend = trainer.run(recipes, self.n_jobs)
                self.estimators_, self.weights_, self.cv_results_, unseen = blend
                self._record_errors(rows, tested, unseen, seed, clock)
            self.best_score_ = float(self.cv_results_["mean_test_score"][-1])
            self.encoder_, self.n_features_in_ = encoder, encoder.n_features_in_
            if hasattr(encoder, "feature_names_in_"):
                self.feature_names_in_ = encoder.feature_names_in_
        return self

    def _blend(self, encoded: np.ndarray) -> np.ndarray:
        pairs = zip(self.weights_, self.estimators_, strict=True)
        return np.asarray(
            sum(weight * self._member_output(each, encoded) for weight, each in pairs)
        )

    def _encoded(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "estimators_")
        refuse_other_containers(self, X)
        return self.encoder_.transform(X)  # type: ignore[no-any-return]

    def _output(self, X: Any) -> np.ndarray:
        return self._blend(self._encoded(X))

    @cached_property
    def feature_importances_(self) -> np.ndarray:
        """For each input column, its share of what moves the predictions."""
        check_is_fitted(self, "estimators_")
        outputs = outputs_of(self.encoder_)
        made_of = np.zeros((self.n_features_in_, len(outputs)), dtype=bool)
        for place, output in enumerate(outputs):
            made_of[list(output.sources), place] = True
        return sensitivities(self._blend, self.estimators_[0].centers_, made_of)
