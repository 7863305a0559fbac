"""The meta-estimator."""

import math
import warnings
from collections.abc import Iterable
from dataclasses import KW_ONLY, replace
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
import scipy.sparse as sp
from joblib import effective_n_jobs
from sklearn.base import clone, is_classifier
from sklearn.model_selection import GroupKFold, PredefinedSplit
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, get_tags, indexable
from sklearn.utils.metadata_routing import MethodMapping
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from .._compat import (
    SEARCH_CONSTRAINTS,
    BaseSearchCV,
    Interval,
    StrOptions,
    count_rows,
    routed_params,
    scorer_of,
    take_params,
    validate_params,
)
from .._constructors import with_constructor
from .._data.structure import Split, group_numbers
from .._estimators import BaseFalkon, Caller, FalkonRegressor, fit_for
from .._estimators.fitting import draw_seed
from .._estimators.input import from_foreign, loss_of, read, require_y
from .._model import KernelParameters
from .._runtime.devices import release_memory
from .._state import VersionedState, fitted_afresh
from .._tuning import Clock, Method, Values
from .._tuning.descent.hyperparameters import SHAPES
from .._tuning.descent.loop import Path
from .._tuning.objectives import OBJECTIVES
from .._tuning.optimizers import OPTIMIZERS, check_combination
from .._validation import Chain, Dataset, Preprocessed, default_splits, given_splits
from .dispatch import evaluate_grid
from .evaluation import SearchSettings
from .grid import GridPoint, grid_points
from .judging import Scoring
from .printing import SearchSummary
from .results import tabulate
from .sampling import as_meant, bounded_sample
from .summary import history_of, out_of_fold, standardised_metric
from .tuning import Tuning
from .winner import tune_winner

_NOTHING_LEARNED = (
    "No step of the descent improved on its start, so the {} metric was not learned, and "
    "feature_importances_ say nothing of the columns. Use gamma_shape='isotropic', or more rows."
)


@with_constructor
class GradientKernelSearchCV(SearchSummary, VersionedState, BaseSearchCV):
    """Learn a kernel's metric and penalty by gradients, in place of `GridSearchCV`.

    A candidate is a recipe: a point of `param_grid` with one shape of gamma, or left
    untuned. On each split it is tuned on the training rows alone and scored on the test
    rows. The best recipe is then tuned on all rows and refitted.

    Parameters
    ----------
    estimator : estimator
        A `FalkonRegressor` or `FalkonClassifier`, or a `Pipeline` or
        `TransformedTargetRegressor` around one.
    param_grid : dict or list of dicts, default=None
        Choices to enumerate, such as `kernel`, `nu` or a pipeline step, as in
        `GridSearchCV`. Alpha and gamma need no grid.
    learn : "auto", str or list of str, default="auto"
        Any of "gamma", "alpha", "warp", "centers", "coef0" and "kernel" (a module's own
        parameters). "auto" is alpha and whatever the kernel has, less what the grid fixes;
        it leaves out the warps and the centres.
    gamma_shape : {"auto", "isotropic", "diagonal", "full"}, default="auto"
        One factor on the starting gamma, a value for each column, or a matrix. "auto"
        lets the scores choose, and leaves out a shape that is too large for the data.
    objective : {"holdout", "loo", "gcv", "evidence", "complexity"}, default="holdout"
        What the descent minimises. "holdout" is the estimator's own loss on validation
        rows. The others judge a fit by its own rows, and need the squared loss.
    optimizer : {"adam", "lbfgs", "autosgd", "natural", "natural_cg"} or type, default="adam"
        How the descent moves. A type is a `torch.optim.Optimizer` class. "natural" and
        "natural_cg" need ``objective="holdout"``.
    learning_rate : float or "auto", default="auto"
        For "adam", the first step in the logarithm of a length scale; "auto" is 0.12 to 0.21.
        The user guide says what it means for each other optimiser.
    max_iter : int, default=200
        The most steps for each shape. A descent ends sooner when progress does. The default method
        plans for 32 to 112 of the 200, by the number of rows.
    batch_size : int, "auto" or None, default="auto"
        The rows that a step fits on; for "holdout", half as many again validate. None is
        all rows.
    max_time : float, default=None
        Seconds for all the tuning, shared equally among splits and grid points. The fits
        that score the candidates, and the refit, come on top.
    cv : int, splitter or iterable of splits, default=None
        As in `GridSearchCV`, except that None shuffles: it is 5 folds up to 2500 rows
        and one hold-out above, stratified for classes and by `groups` if those are given.
        A number of folds also keeps groups and copies whole. So do the minibatches, which go
        forward in time if every split does. See :doc:`/validation`.
    scoring : str, callable, list, tuple or dict, default=None
        As in `GridSearchCV`. It chooses among the candidates, and the final alpha and
        width. Of several metrics, the one named by `refit` does, or else the first. A tie
        goes to the lower log loss, or a regressor's own loss. With None, that loss makes a
        regressor's choices, though R² is reported, unless the grid has several losses.
    refit : bool, str or callable, default=True
        As in `GridSearchCV`. The best recipe is tuned on all rows even if this is False.
    n_jobs : int, default=None
        How many pairs of a grid point and a split to work on at once.
    pre_dispatch : int or str, default="2*n_jobs"
        As in `GridSearchCV`.
    error_score : "raise" or float, default=np.nan
        The score of a candidate that fails.
    return_train_score : bool, default=False
        Whether `cv_results_` also has scores on the training rows.
    keep_cv_estimators : bool, default=False
        Whether to keep `cv_estimators_` and `oof_predictions_`. With it, ``cv=None`` is
        5 folds at any size.
    random_state : int, RandomState instance or None, default=None
        Seeds the splits, the minibatches and an estimator that has no seed.
    verbose : int, default=0
        If positive, show a progress bar: the fold, the candidate, its phase and the time left.

    Attributes
    ----------
    cv_results_ : dict of arrays
        As in `GridSearchCV`. "params" has each candidate's grid point, and "gamma_shape"
        its shape, "untuned", or "fixed" if it learns other things than gamma. "cut_short"
        says that on some split `max_time` stopped its tuning, or that it was too far behind
        another shape to be tuned to the end.
    best_estimator_ : estimator
        The refitted winner, with the preprocessing that its gamma was learned on.
    best_params_ : dict
        The winner's grid point and learned values, as constructor values.
    best_score_ : float
        The winner's mean test score, from rows that its tuning did not see.
    best_index_ : int
        The winner's row in `cv_results_`.
    history_ : dict of arrays
        A row for the start and for each step that led to the result: "step",
        "objective", "time" (seconds of descent so far), "alpha" and "gamma_shape".
    n_iter_ : int
        The number of those steps, and at least 1.
    feature_importances_ : ndarray of shape (n_features,)
        Each column's share of the learned metric in standardised units, for the columns
        that reach the model.
    cv_estimators_ : list of estimators
        The winning recipe as fitted on each split, with `keep_cv_estimators`.
    oof_predictions_ : ndarray of shape (n_samples,) or (n_samples, n_outputs)
        Their predictions for their test rows, or a classifier's probabilities. NaN where
        a row was never tested on, and the mean where it was several times. Of Dask data
        or a large memory map, they cover only the sample that was tuned on.
    scorer_ : callable or dict
        The scorer or scorers.
    multimetric_ : bool
        Whether there are several.
    n_splits_ : int
        The number of splits.
    refit_time_ : float
        The seconds that the refit took.
    classes_ : ndarray of shape (n_classes,)
        The labels, for a classifier.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if X had string column names.

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from skfalkon import FalkonRegressor, GradientKernelSearchCV
    >>> X, y = make_friedman1(200, n_features=8, random_state=0)
    >>> search = GradientKernelSearchCV(FalkonRegressor(), gamma_shape="diagonal", cv=2)
    >>> search = search.set_params(random_state=0).fit(X, y)
    >>> sorted(search.best_params_)
    ['alpha', 'gamma', 'random_state']
    >>> (search.feature_importances_ > 0.001).tolist()  # Only five columns matter.
    [True, True, True, True, True, False, False, False]
    """

    __metadata_request__predict: ClassVar[dict[str, bool]] = {"return_std": True}
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **SEARCH_CONSTRAINTS,
        "param_grid": [dict, list, None],
        "learn": [str, list, tuple, set, frozenset],
        "gamma_shape": [StrOptions({"auto", *SHAPES})],
        "objective": [StrOptions(set(OBJECTIVES))],
        "optimizer": [StrOptions(set(OPTIMIZERS)), type],
        "learning_rate": [StrOptions({"auto"}), Interval(Real, 0, None, closed="neither")],
        "max_iter": [Interval(Integral, 1, None, closed="left")],
        "batch_size": [StrOptions({"auto"}), Interval(Integral, 2, None, closed="left"), None],
        "max_time": [Interval(Real, 0, None, closed="right"), None],
        "keep_cv_estimators": ["boolean"],
        "random_state": ["random_state"],
    }

    estimator: Any
    param_grid: dict[str, Any] | list[dict[str, Any]] | None = None
    _: KW_ONLY
    learn: str | list[str] | tuple[str, ...] = "auto"
    gamma_shape: str = "auto"
    objective: str = "holdout"
    optimizer: Any = "adam"
    learning_rate: float | str = "auto"
    max_iter: int = 200
    batch_size: int | str | None = "auto"
    max_time: float | None = None
    cv: Any = None
    scoring: Any = None
    refit: Any = True
    n_jobs: int | None = None
    pre_dispatch: int | str = "2*n_jobs"
    error_score: float | str = np.nan
    return_train_score: bool = False
    keep_cv_estimators: bool = False
    random_state: int | np.random.RandomState | None = None
    verbose: int = 0

    def __sklearn_tags__(self) -> Tags:
        tags, inner = super().__sklearn_tags__(), get_tags(self.estimator)
        tags.target_tags = replace(inner.target_tags, required=True)
        return tags

    def get_metadata_routing(self) -> Any:
        """Get the routing of metadata, as for `GridSearchCV`; its own splits take `groups`.

        Returns
        -------
        routing : MetadataRouter
            Where each piece of metadata goes.
        """
        router = super().get_metadata_routing().add_self_request(self)
        if self.cv is None or isinstance(self.cv, Integral):
            mapping = MethodMapping().add(caller="fit", callee="split")
            router.add(splitter=GroupKFold(), method_mapping=mapping)
        return router

    def fit(self, X: Any, y: Any, **params: Any) -> "GradientKernelSearchCV":
        """Run the search. If that fails or is interrupted, it stays as it was.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Training rows.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            Targets.
        **params : dict
            As in `GridSearchCV`: `groups` for the splitter, and `sample_weight` and
            others for the estimator's `fit` and the scorer.

        Returns
        -------
        self : object
            The fitted search.
        """
        validate_params(self)
        seed = draw_seed(self.random_state)
        points = grid_points(self.estimator, self.param_grid, self.learn, self.gamma_shape, seed)
        for point in points:
            model = Chain.of(point.estimator).model
            definite = KernelParameters.of(model).build().definite
            check_combination(self.objective, self.optimizer, loss_of(model), definite)
        X, y = from_foreign(X), require_y(self, y)
        y = y.toarray() if sp.issparse(y) else y
        params = {name: from_foreign(value) for name, value in params.items()}
        styles: dict[int, Any] = {}
        X, y, params = as_meant(X, y, params, is_classifier(self.estimator), self.cv, styles)
        sample = bounded_sample(X, y, params, seed)
        whole = None if sample[0] is X else (X, y, params)
        if whole and isinstance(self.cv, PredefinedSplit | Iterable):
            raise ValueError(
                "The search tunes on a sample of data that is not in memory, so cv cannot "
                "name rows. Pass a number of folds, or a splitter such as KFold."
            )
        rows, splits = self._rows_and_splits(points, *sample, seed)
        settings, clock = self._settings(len(points) * len(splits)), Clock()
        with fitted_afresh(self), clock.showing(self.verbose):
            self.n_splits_, last = len(splits), clock.task("all rows")
            outcomes = evaluate_grid(
                settings, points, rows, splits, seed, clock, self.n_jobs, self.pre_dispatch
            )
            candidates = tabulate(self, settings.scoring, points, outcomes, rows, splits)
            if not hasattr(self, "best_index_"):
                return self
            index, shape = candidates[self.best_index_]
            point, own, clock = points[index], outcomes[index], last
            if self.keep_cv_estimators:
                self.cv_estimators_ = [o.results.get(shape, {}).get("estimator") for o in own]
                self.oof_predictions_ = out_of_fold(self.cv_estimators_, rows.X, rows.y, splits)
            earlier = [own[i] for i in np.argsort([-len(s[0]) for s in splits], kind="stable")]
            # The splits only had to rank the shapes. This descent is the one that is delivered.
            settings = replace(settings, method=replace(settings.method, thorough=True))
            tuning = settings.tuning(point, Preprocessed.of(point.estimator, rows), seed)
            path = tune_winner(tuning, shape, earlier, clock.limit(settings.seconds))
            learned = self._record_winner(point, tuning, shape, path)
            if self.refit:
                with clock.phase(f"{shape}, refit", 1.0):
                    self._refit(tuning.prepared, learned, whole, Caller(clock.tick))
                # It was given y as numbers, but its `score` must read text as that was read.
                Chain.of(self.best_estimator_).model._target_styles = styles
        return self

    def _record_winner(self, point: GridPoint, tuning: Tuning, shape: str, path: Path) -> Values:
        """Set the attributes that describe the winner, and return the values that it learned."""
        prepared, start = tuning.prepared, tuning.descender.start
        if shape in ("diagonal", "full") and not path.moved:
            warnings.warn(_NOTHING_LEARNED.format(shape), stacklevel=3)
        learned = {} if shape == "untuned" else start.constructor_values(path.values)
        self.best_params_ = point.params | point.seeded | prepared.settled_params
        self.best_params_ |= {prepared.chain.prefix + name: each for name, each in learned.items()}
        self.history_, self._length_scales = history_of(path.steps)
        self.n_iter_ = max(1, len(path.steps) - 1)
        self._metric, self.feature_importances_ = standardised_metric(
            path.values.gamma(), start.features.variance, start.space.kernel.power
        )
        release_memory([start.space.unit.device])
        return learned

    def _refit(self, prepared: Preprocessed, learned: Values, whole: Any, caller: Caller) -> None:
        """`whole` has X, y and the fit parameters, if the tuning saw only a sample of them."""
        stopwatch = Clock()
        if whole is None:
            self.best_estimator_ = prepared.fit(learned, caller)
        else:
            X, y, params = whole
            best = clone(self.estimator).set_params(**clone(self.best_params_, safe=False))
            routed = routed_params(self, params).estimator.fit
            self.best_estimator_ = fit_for(caller, best, X, y, **routed)
        self.refit_time_ = stopwatch.elapsed
        if hasattr(self.best_estimator_, "feature_names_in_"):
            self.feature_names_in_ = self.best_estimator_.feature_names_in_

    @available_if(lambda search: hasattr(super(), "predict"))
    def predict(self, X: Any, *, return_std: bool = False) -> Any:
        """Predict with `best_estimator_`.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows to predict for.
        return_std : bool, default=False
            Whether to return the spread too, which needs a ``FalkonRegressor(uncertainty=True)``.

        Returns
        -------
        y : ndarray of shape (n_samples,) or (n_samples, n_targets)
            The predictions.
        std : ndarray of the same shape
            With `return_std`, as in `FalkonRegressor.predict`.
        """
        if not return_std:
            return super().predict(X)
        check_is_fitted(self)
        chain = Chain.of(self.best_estimator_)
        odd = [each for each in chain.wrappers if not isinstance(each, Pipeline)]
        if not isinstance(last := [*odd, chain.model][0], FalkonRegressor):
            raise ValueError(
                "return_std=True needs a FalkonRegressor(uncertainty=True), alone or at the end of "
                f"a Pipeline, and not a {type(last).__name__}. For a classifier use predict_proba. "
                "For the spread of transformed targets, transform y before the search."
            )
        for steps in chain.front:  # A pipeline would pass return_std on only if it is routed.
            X = steps.transform(X)
        return last.predict(X, return_std=True)

    def _rows_and_splits(
        self, points: list[GridPoint], X: Any, y: Any, params: dict[str, Any], seed: int
    ) -> tuple[Dataset, list[Split]]:
        if isinstance(first := points[0].estimator, BaseFalkon):
            # With no preprocessing, bad data can be refused before any work.
            read(clone(first), X, y, params.get("sample_weight"))
        X, y = indexable(X, y)
        routed = routed_params(self, take_params(X, params))
        labels, groups = np.asarray(y), routed.splitter.split.get("groups")
        rows = Dataset(
            count_rows(X),
            groups=None if groups is None else group_numbers(indexable(X, groups)[1]),
            X=X,
            y=y,
            weights=routed.scorer.score.get("sample_weight"),
            fit_params=routed.estimator.fit,
            score_params=routed.scorer.score,
        ).with_copies()
        if (classifier := is_classifier(self.estimator)) and labels.size == len(labels):
            rows = replace(rows, classes=np.unique(labels.ravel(), return_inverse=True)[1])
        if self.cv is not None:
            return given_splits(rows, self.cv, classifier, routed.splitter.split, seed)
        return rows, default_splits(rows, self.keep_cv_estimators, seed)

    def _settings(self, n_tasks: int) -> SearchSettings:
        n_rounds = math.ceil(n_tasks / effective_n_jobs(self.n_jobs))
        metric = self.refit if isinstance(self.refit, str) else None
        steps = self.learning_rate, self.max_iter, self.batch_size
        return SearchSettings(
            Method(self.objective, self.optimizer, *steps),
            self.gamma_shape,
            Scoring(scorer_of(self), metric, self.scoring not in (None, "accuracy")),
            self.error_score,
            self.return_train_score,
            self.keep_cv_estimators,
            (self.max_time or math.inf) / (n_rounds + 1),  # The winner's tuning is one more round.
            n_rounds,
        )
