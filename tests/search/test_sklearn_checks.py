import pytest
from sklearn.model_selection import ShuffleSplit
from sklearn.utils.estimator_checks import parametrize_with_checks

from skfalkon import FalkonClassifier, FalkonRegressor, GradientKernelSearchCV

ONCE = ShuffleSplit(1, test_size=0.3, random_state=0)


@parametrize_with_checks(
    [
        GradientKernelSearchCV(model, max_iter=2, cv=ONCE, gamma_shape="diagonal")
        for model in (FalkonRegressor(), FalkonClassifier())
    ]
)
@pytest.mark.usefixtures("brief")
def test_estimator_checks(estimator, check):
    check(estimator)
