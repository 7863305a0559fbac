from sklearn.utils import get_tags
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)

from skfalkon import FalkonClassifier, FalkonRegressor


@parametrize_with_checks(
    [
        FalkonRegressor(),
        FalkonRegressor(n_centers="all", solver="cg", tol=1e-14, uncertainty=True),
        FalkonClassifier(),
        FalkonClassifier(loss="log_loss"),
    ]
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_column_names_are_checked():
    for estimator in (FalkonRegressor(), FalkonClassifier()):
        check_dataframe_column_names_consistency(type(estimator).__name__, estimator)


def test_no_tag_excuses_a_check():
    regressor, classifier = get_tags(FalkonRegressor()), get_tags(FalkonClassifier())
    assert not regressor.regressor_tags.poor_score
    assert not classifier.classifier_tags.poor_score
    assert not regressor.non_deterministic
    assert not classifier.non_deterministic
