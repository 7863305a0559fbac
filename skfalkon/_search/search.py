"""The meta-estimator."""

import math
import time
import warnings
from collections.abc import Iterable
from contextlib import ExitStack, closing
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
import scipy.sparse as sp
from joblib import effective_n_jobs
from sklearn.base import clone, is_classifier
from sklearn.model_selection import GroupKFold, PredefinedSplit
from sklearn.utils import Tags, get_tags, indexable
from sklearn.utils.metadata_routing import MethodMapping
from sklearn.utils.metaestimators import available_if
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted

from .._compat import (
    BaseSearchCV,
    Interval,
    SearchAdapter,
    StrOptions,
    count_rows,
    take_params,
    validate_params,
)
from .._data.structure import Split, Structure, group_numbers
from .._estimators import BaseFalkon
from .._estimators.fitting import draw_seed
from .._estimators.fitting.progress import Bar
from .._estimators.input import from_foreign, loss_of, read, require_y
from .._model import KernelParameters
from .._runtime.devices import release_memory
from .._runtime.threads import row_slices, thread_count
from .._state import VersionedState, undone_on_failure
from .candidates import GridPoint, grid_points
from .evaluation import Evaluator, Outcome, Task
from .judging import Scoring
from .printing import SearchSummary
from .results import tabulate
from .sampling import Sample, bounded_sample
from .summary import history_of, out_of_fold, standardised_metric
from .tuning.hyperparameters import SHAPES
from .tuning.objectives import OBJECTIVES
from .tuning.optimizers import OPTIMIZERS, check_combination
from .tuning.set_up import Method
from .tuning.splits import default_splits, given_splits
from .tuning.tracker import Tracker, task_bar
from .wrappers import locate, predict_with_spread

_MOST_ROWS_SIDE_BY_SIDE = 5000
_NOTHING_LEARNED = (
    "No step of the descent improved on its start, so the {} metric was not learned, and "
    "feature_importances_ say nothing of the columns. Use gamma_shape='isotropic', or more rows."
)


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
        For "adam", the first step in the logarithm of a length scale; "auto" is 0.12.
        The user guide says what it means for each other optimiser.
    max_iter : int, default=200
        The most steps for each shape. A descent ends sooner when progress does.
    batch_size : int, "auto" or None, default="auto"
        The rows that a step fits on; for "holdout", half as many again validate. None is
        all rows.
    max_time : float, default=None
        Seconds for all the tuning, shared equally among splits and grid points. The fits
        that score the candidates, and the refit, come on top.
    cv : int, splitter or iterable of splits, default=None
        As in `GridSearchCV`, except that None shuffles: it is 5 folds up to 2500 rows
        and one hold-out above, stratified for classes and by `groups` if those are given.
        Minibatches respect groups and a splitter's order in time; a bare list of splits
        cannot tell them either.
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

    best_index_: int
    __metadata_request__predict: ClassVar[dict[str, bool]] = {"return_std": True}
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **SearchAdapter.constraints,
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

    def __init__(
        self,
        estimator: Any,
        param_grid: dict[str, Any] | list[dict[str, Any]] | None = None,
        *,
        learn: str | list[str] | tuple[str, ...] = "auto",
        gamma_shape: str = "auto",
        objective: str = "holdout",
        optimizer: Any = "adam",
        learning_rate: float | str = "auto",
        max_iter: int = 200,
        batch_size: int | str | None = "auto",
        max_time: float | None = None,
        cv: Any = None,
        scoring: Any = None,
        refit: Any = True,
        n_jobs: int | None = None,
        pre_dispatch: int | str = "2*n_jobs",
        error_score: float | str = np.nan,
        return_train_score: bool = False,
        keep_cv_estimators: bool = False,
        random_state: int | np.random.RandomState | None = None,
        verbose: int = 0,
    ) -> None:
        super().__init__(
            estimator,
            scoring=scoring,
            n_jobs=n_jobs,
            refit=refit,
            cv=cv,
            verbose=verbose,
            pre_dispatch=pre_dispatch,
            error_score=error_score,
            return_train_score=return_train_score,
        )
        self.param_grid = param_grid
        self.learn = learn
        self.gamma_shape = gamma_shape
        self.objective = objective
        self.optimizer = optimizer
        self.learning_rate = learning_rate
        self.max_iter = max_iter
        self.batch_size = batch_size
        self.max_time = max_time
        self.keep_cv_estimators = keep_cv_estimators
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags, inner = super().__sklearn_tags__(), get_tags(self.estimator)
        tags.target_tags = replace(inner.target_tags, required=True)
        return tags

    def get_metadata_routing(self) -> Any:
        """Get the routing of metadata, as for `GridSearchCV`; the default splits take `groups`.

        Returns
        -------
        routing : MetadataRouter
            Where each piece of metadata goes.
        """
        router = super().get_metadata_routing().add_self_request(self)
        if self.cv is None:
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
            model = locate(point.estimator)[1]
            definite = KernelParameters.of(model).build().definite
            check_combination(self.objective, self.optimizer, loss_of(model), definite)
        X, y = from_foreign(X), require_y(self, y)
        y = y.toarray() if sp.issparse(y) else y
        params = {name: from_foreign(value) for name, value in params.items()}
        with undone_on_failure(self), ExitStack() as stack:
            for name in [name for name in vars(self) if name.endswith("_")]:
                delattr(self, name)
            X_tune, y_tune, params_tune = bounded_sample(X, y, params, seed)
            names_rows = isinstance(self.cv, PredefinedSplit | Iterable)
            if X_tune is not X and names_rows:
                raise ValueError(
                    "The search tunes on a sample of data that is not in memory, so cv cannot "
                    "name rows. Pass a number of folds, or a splitter such as KFold."
                )
            sample, splits = self._sample_and_splits(points, X_tune, y_tune, params_tune, seed)
            n_tasks = len(points) * len(splits)
            evaluator = self._evaluator(n_tasks)
            bar = stack.enter_context(task_bar(n_tasks + 1)) if self.verbose else None
            outcomes = self._evaluate(evaluator, points, sample, splits, seed, bar)
            tracker = stack.enter_context(closing(Tracker(bar, "all rows")))
            candidates = tabulate(self, evaluator, points, outcomes, sample, splits)
            if not hasattr(self, "best_index_"):
                return self

            index, shape = candidates[self.best_index_]
            point, earlier = points[index], outcomes[index]
            by_size = np.argsort([-len(train) for train, _ in splits], kind="stable")
            prepared, tuner, path = evaluator.tune_winner(
                point, shape, sample, [earlier[i] for i in by_size], seed, tracker
            )
            if shape in ("diagonal", "full") and not path.moved:
                warnings.warn(_NOTHING_LEARNED.format(shape), stacklevel=2)
            learned = {} if shape == "untuned" else tuner.constructor_values(path.values)
            self.best_params_ = point.params | point.seeded | prepared.settled_params
            self.best_params_ |= {prepared.prefix + name: value for name, value in learned.items()}
            self.history_, self._length_scales = history_of(path.steps)
            self.n_iter_ = max(1, len(path.steps) - 1)
            self._metric, self.feature_importances_ = standardised_metric(
                path.values.gamma(), tuner.features.variance, tuner.space.kernel.power
            )
            release_memory([tuner.space.unit.device])
            if self.keep_cv_estimators:
                self.cv_estimators_ = [
                    (o.results.get(shape) or {}).get("estimator") for o in earlier
                ]
                self.oof_predictions_ = out_of_fold(self.cv_estimators_, sample.X, sample.y, splits)
            if self.refit:
                began = time.monotonic()
                stack.enter_context(tracker.phase(f"{shape}, refit", 1.0))
                if X_tune is X:
                    self.best_estimator_ = prepared.fit(learned)
                else:
                    best = clone(self.estimator).set_params(**clone(self.best_params_, safe=False))
                    routed = SearchAdapter(self).route(params)
                    self.best_estimator_ = best.fit(X, y, **routed.estimator.fit)
                self.refit_time_ = time.monotonic() - began
                if hasattr(self.best_estimator_, "feature_names_in_"):
                    self.feature_names_in_ = self.best_estimator_.feature_names_in_
        return self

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
        return predict_with_spread(self.best_estimator_, X)

    def _sample_and_splits(
        self, points: list[GridPoint], X: Any, y: Any, params: dict[str, Any], seed: int
    ) -> tuple[Sample, list[Split]]:
        if isinstance(first := points[0].estimator, BaseFalkon):
            # With no preprocessing, bad data can be refused before any work.
            read(clone(first), X, y, params.get("sample_weight"))
        X, y = indexable(X, y)
        routed = SearchAdapter(self).route(take_params(X, params))
        labels, groups = np.asarray(y), routed.splitter.split.get("groups")
        structure = Structure(count_rows(X))
        if groups is not None:
            structure = replace(structure, groups=group_numbers(indexable(X, groups)[1]))
        if self.cv is None:
            strata = structure
            if is_classifier(self.estimator) and labels.size == len(labels):
                classes = np.unique(labels.ravel(), return_inverse=True)[1]
                strata = replace(structure, classes=classes)
            splits = default_splits(strata, self.keep_cv_estimators, seed)
        else:
            classifier = is_classifier(self.estimator)
            splits, ordered = given_splits(self.cv, X, y, classifier, routed.splitter.split)
            structure = replace(structure, ordered=ordered)
        self.n_splits_ = len(splits)
        return Sample(X, y, routed.estimator.fit, routed.scorer.score, structure), splits

    def _evaluator(self, n_tasks: int) -> Evaluator:
        rounds = math.ceil(n_tasks / effective_n_jobs(self.n_jobs)) + 1
        custom = self.scoring not in (None, "accuracy")
        metric = self.refit if isinstance(self.refit, str) else None
        steps = self.learning_rate, self.max_iter, self.batch_size
        return Evaluator(
            Method(self.objective, self.optimizer, *steps, custom),
            self.gamma_shape,
            Scoring(SearchAdapter(self).scorer(), metric, custom),
            self.error_score,
            self.return_train_score,
            self.keep_cv_estimators,
            math.inf if self.max_time is None else self.max_time / rounds,
            rounds - 1,
        )

    def _evaluate(
        self,
        evaluator: Evaluator,
        points: list[GridPoint],
        sample: Sample,
        splits: list[Split],
        seed: int,
        bar: Bar | None,
    ) -> list[list[Outcome]]:
        """The outcome of each grid point on each split."""
        in_workers = effective_n_jobs(self.n_jobs) > 1
        tasks, labels = [], []
        for point in points:
            for number, split in enumerate(splits, start=1):
                names = (f"{name}={value}" for name, value in point.params.items())
                labels.append(", ".join([f"fold {number}/{len(splits)}", *names])[:60])
                tracker = Tracker(None if in_workers else bar, labels[-1])
                tasks.append(Task(point, sample, split, seed + number, tracker))
        # Each task of a lot holds its own copy of the rows.
        together = not in_workers and sample.structure.n_rows <= _MOST_ROWS_SIDE_BY_SIDE
        lots = row_slices(len(tasks), thread_count() if together else 1)
        mode = "generator" if bar is not None else "list"
        parallel = Parallel(self.n_jobs, pre_dispatch=self.pre_dispatch, return_as=mode)
        outcomes: list[Outcome] = []
        for found in parallel(delayed(evaluator.evaluate)(tasks[lot]) for lot in lots):
            for outcome in found:
                tracker = tasks[len(outcomes)].tracker
                if in_workers:  # They cannot reach the bar, so it moves as their results come in.
                    tracker = Tracker(bar, labels[len(outcomes)])
                    with tracker.phase("done", 1.0):
                        for path in outcome.paths.values():
                            tracker.tick(path.loss)
                tracker.close()
                outcomes.append(outcome)
        return [outcomes[part] for part in row_slices(len(outcomes), len(splits))]
