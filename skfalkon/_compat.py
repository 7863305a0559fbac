"""The one place for scikit-learn's private names, and for differences between versions."""

from sklearn.metrics._scorer import _BaseScorer, _PassthroughScorer
from sklearn.metrics._scorer import _MultimetricScorer as MultimetricScorer
from sklearn.model_selection._search import BaseSearchCV
from sklearn.model_selection._validation import (
    _insert_error_scores as insert_error_scores,
)
from sklearn.model_selection._validation import _score as score_fitted
from sklearn.model_selection._validation import (
    _warn_or_raise_about_fit_failures as report_fit_failures,
)
from sklearn.utils import _safe_indexing as take_rows
from sklearn.utils._param_validation import HasMethods, Interval, Options, StrOptions
from sklearn.utils.metadata_routing import process_routing
from sklearn.utils.validation import _check_method_params as take_params
from sklearn.utils.validation import _check_sample_weight as check_sample_weight
from sklearn.utils.validation import _num_samples as count_rows

__all__ = [
    "BaseSearchCV",
    "HasMethods",
    "Interval",
    "MultimetricScorer",
    "Options",
    "StrOptions",
    "check_sample_weight",
    "count_rows",
    "insert_error_scores",
    "is_plain_scorer",
    "process_routing",
    "report_fit_failures",
    "score_fitted",
    "take_params",
    "take_rows",
]


def is_plain_scorer(scorer: object) -> bool:
    """Whether a scorer does nothing with X but pass it to the estimator."""
    if isinstance(scorer, MultimetricScorer):
        return all(map(is_plain_scorer, scorer._scorers.values()))
    return isinstance(scorer, _BaseScorer | _PassthroughScorer)
