"""The one place for scikit-learn's private names, and for differences between versions."""

import functools
import sys
from inspect import signature
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.metrics._scorer import _BaseScorer, _MultimetricScorer, _PassthroughScorer
from sklearn.model_selection._search import BaseSearchCV
from sklearn.model_selection._validation import (
    _insert_error_scores,
    _warn_or_raise_about_fit_failures,
)
from sklearn.model_selection._validation import _score as score_fitted
from sklearn.utils import _safe_indexing as take_rows
from sklearn.utils._param_validation import Interval, Options, StrOptions
from sklearn.utils._set_output import _get_output_config
from sklearn.utils.validation import _check_method_params as take_params
from sklearn.utils.validation import _check_sample_weight as check_sample_weight
from sklearn.utils.validation import _num_samples as count_rows

SEARCH_CONSTRAINTS = BaseSearchCV._parameter_constraints

if TYPE_CHECKING or sys.version_info >= (3, 12):
    from functools import cached_property as cached_property
else:

    class cached_property(functools.cached_property):
        """Python 3.12's, which takes no lock.

        Before that, all instances share one lock. Threads then wait for each other's values, and a
        child that is forked while a thread holds the lock would wait for ever.
        """

        def __get__(self, instance: Any, owner: Any = None) -> Any:
            if instance is None:
                return self
            value = vars(instance)[self.attrname] = self.func(instance)
            return value


def validate_params(estimator: Any) -> None:
    estimator._validate_params()


def split_gains(trees: Any) -> np.ndarray:
    """For each column, how much the splits on it gained in a fitted histogram booster."""
    nodes = np.concatenate([tree.nodes for step in trees._predictors for tree in step])
    nodes = nodes[nodes["is_leaf"] == 0]
    return np.bincount(nodes["feature_idx"].astype(int), nodes["gain"], trees.n_features_in_)


def gives_pandas(transformer: Any) -> bool:
    return bool(_get_output_config("transform", transformer)["dense"] == "pandas")


def inherits(estimator: Any, kind: type, *methods: str) -> bool:
    """Whether it is of this class, or of a subclass that overrides none of these methods.

    scikit-learn wraps some methods anew at each look-up, so this compares where they are defined.
    """

    def definer(of: type, method: str) -> type | None:
        return next((base for base in of.__mro__ if method in vars(base)), None)

    same = (definer(type(estimator), name) is definer(kind, name) for name in methods)
    return isinstance(estimator, kind) and all(same)


def named_scorers(scorer: Any) -> dict[str, Any]:
    """The scorers that one of several metrics is made of, or none."""
    return scorer._scorers if isinstance(scorer, _MultimetricScorer) else {}


def tolerant_scorer(scorer: Any) -> Any:
    """The scorer, but one of several metrics gives the others even if one fails."""
    named = named_scorers(scorer)
    return _MultimetricScorer(scorers=named, raise_exc=False) if named else scorer


def is_plain_scorer(scorer: Any) -> bool:
    """Whether a scorer does nothing with X but pass it to the estimator."""
    parts = named_scorers(scorer).values() or [scorer]
    return all(isinstance(part, _BaseScorer | _PassthroughScorer) for part in parts)


def metric_of(scorer: Any) -> tuple[str, dict[str, Any]]:
    """The name and the options of the metric of scikit-learn's that a scorer wraps, if it does."""
    metric = getattr(scorer, "_score_func", None)
    if not getattr(metric, "__module__", "").startswith("sklearn."):
        return "", {}
    return metric.__name__, scorer._kwargs  # type: ignore[union-attr]


def takes_weights(scorer: Any) -> bool:
    return "sample_weight" in signature(getattr(scorer, "_score_func", scorer)).parameters


def routed_params(search: BaseSearchCV, params: dict[str, Any]) -> Any:
    """The fit parameters of a search's estimator, scorer and splitter."""
    return search._get_routed_params_for_fit(params)


def scorer_of(search: BaseSearchCV) -> Any:
    return search._get_scorers()[0]


def record_results(
    search: BaseSearchCV, scorer: Any, grid: list[Any], results: list[Any], columns: dict[str, Any]
) -> Any:
    """Set `cv_results_`, with more `columns`, and `best_index_`.

    Returns the mean scores that the winner was chosen by, or None if it was not by those.
    """
    _warn_or_raise_about_fit_failures(results, search.error_score)
    if callable(search.scoring):
        _insert_error_scores(results, search.error_score)
    first = results[0]["test_scores"]
    search.multimetric_, search.scorer_ = isinstance(first, dict), named_scorers(scorer) or scorer
    if search.multimetric_:
        search._check_refit_for_multimetric(first)
    search.cv_results_ = table = search._format_results(grid, search.n_splits_, results, columns)
    if search.refit or not search.multimetric_:
        metric = search.refit if search.multimetric_ else "score"
        search.best_index_ = search._select_best_index(search.refit, metric, table)
        if not callable(search.refit):
            return table[f"mean_test_{metric}"]
    return None
