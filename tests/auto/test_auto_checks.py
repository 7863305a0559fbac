"""scikit-learn's checks, and its meta-estimators."""

import numpy as np
import pytest
from sklearn.ensemble import StackingRegressor
from sklearn.linear_model import Ridge
from sklearn.model_selection import ShuffleSplit, TunedThresholdClassifierCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import parametrize_with_checks

from skfalkon import AutoFalkonClassifier, AutoFalkonRegressor
from tests.auto.tables import flats

pytestmark = pytest.mark.usefixtures("brief")
ONCE = {"cv": ShuffleSplit(1, test_size=0.3, random_state=0), "random_state": 0}


@parametrize_with_checks([AutoFalkonRegressor(**ONCE), AutoFalkonClassifier(**ONCE)])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_in_pipelines_stacks_and_threshold_tuning():
    table, rent = flats(150)
    pipeline = make_pipeline(FunctionTransformer(), AutoFalkonRegressor(**ONCE))
    assert cross_val_score(pipeline, table, rent, cv=2).min() > 0.7
    stack = StackingRegressor([("auto", AutoFalkonRegressor(**ONCE))], Ridge(), cv=2)
    assert stack.fit(table, rent).score(*flats(100, 1)) > 0.7
    dear = np.where(rent > np.quantile(rent, 0.7), "dear", "cheap")
    tuned = TunedThresholdClassifierCV(AutoFalkonClassifier(**ONCE), cv=2).fit(table, dear)
    assert tuned.best_score_ > 0.75
