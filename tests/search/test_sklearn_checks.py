import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from skfalkon import FalkonClassifier, FalkonRegressor, GradientKernelSearchCV


@parametrize_with_checks(
    [
        GradientKernelSearchCV(model, max_iter=2, cv=2, gamma_shape="diagonal")
        for model in (FalkonRegressor(), FalkonClassifier())
    ]
)
@pytest.mark.usefixtures("brief")
def test_estimator_checks(estimator, check):
    check(estimator)
