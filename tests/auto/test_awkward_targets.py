"""Rare classes, odd groups, and scorers that do not suit every split."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.metrics import r2_score
from sklearn.model_selection import PredefinedSplit, TimeSeriesSplit, check_cv

from skfalkon import AutoFalkonClassifier, AutoFalkonRegressor, FalkonRegressor
from skfalkon import GradientKernelSearchCV as Search
from skfalkon._auto.training import Trainer

pytestmark = pytest.mark.usefixtures("brief")
X = np.random.default_rng(0).standard_normal((60, 2))
SIGN = (X[:, 0] > 0).astype(int)
TWO = {"cv": 2, "random_state": 0}


def test_a_class_of_weight_zero_keeps_its_column():
    labels = np.array(["low", "mid", "top"])[np.digitize(X[:, 0], [-0.5, 0.5])]
    model = AutoFalkonClassifier(class_weight={"low": 0}, **TWO).fit(X, labels)
    assert not model.predict_proba(X)[:, 0].any()
    assert model.score(X[labels != "low"], labels[labels != "low"]) > 0.9


def test_the_default_score_is_each_splits_own_r2():
    def scores(scoring):
        model = AutoFalkonRegressor(cv=TimeSeriesSplit(2), scoring=scoring, random_state=0)
        return model.fit(X, np.arange(60) / 10 + X[:, 0]).cv_results_["mean_test_score"]

    assert scores(None) == pytest.approx(scores(lambda e, X, y: r2_score(y, e.predict(X))))


def test_narrow_targets_do_not_overflow_into_a_perfect_score():
    noise = (300 * np.random.default_rng(1).standard_normal(60)).astype(np.float16)
    assert AutoFalkonRegressor(**TWO).fit(X, noise).best_score_ < 0.05


def test_a_scorer_without_weights_is_used_and_named():
    with pytest.warns(UserWarning, match="takes no sample_weight"):
        model = AutoFalkonRegressor(scoring="neg_max_error", **TWO).fit(X, X[:, 0], 1 + SIGN)
    assert -2 < model.best_score_ < 0


def test_a_split_whose_test_rows_lack_a_class():
    labels, cv = np.r_[2, 2, SIGN[2:]], PredefinedSplit(np.r_[0, -1, np.arange(58) % 2])
    model = AutoFalkonClassifier(cv=cv, scoring="neg_log_loss", random_state=0)
    assert -1 < model.fit(X, labels).best_score_ < 0
    with pytest.warns(UserWarning, match="scoring failed on 1 of 2 splits"):
        model.set_params(scoring="roc_auc_ovr").fit(X, labels)
    assert model.best_score_ == model.cv_results_["split0_test_score"][-1] > 0.5


@pytest.mark.parametrize(
    ("scoring", "error", "message"),
    [
        ("f1", ValueError, "cannot score the held-out rows.*pos_label"),
        (lambda e, X, y: e.score(X[:5], y[:5]), TypeError, "other rows than it was given"),
    ],
)
def test_a_scorer_that_cannot_serve_fails_before_the_tuning(scoring, error, message, monkeypatch):
    monkeypatch.delattr(Trainer, "run")
    with pytest.raises(error, match=message):
        AutoFalkonClassifier(scoring=scoring).fit(X, np.array(["no", "yes"])[SIGN])


def test_splits_that_train_on_one_class_are_left_out():
    late, cv = np.r_[np.zeros(20, int), SIGN[20:]], TimeSeriesSplit(2)
    with pytest.warns(UserWarning, match="1 of 2 splits were left out"):
        model = AutoFalkonClassifier(cv=cv, random_state=0).fit(X, late)
    assert "split1_test_score" not in model.cv_results_ and model.score(X, late) > 0.7
    with pytest.raises(ValueError, match="every split have one class only"):
        model.set_params(cv=list(check_cv(cv).split(X))[:1]).fit(X, late)


def test_a_number_of_folds_keeps_groups_whole_and_a_gap_is_a_group():
    members = np.arange(60) % 15
    names = pd.Series([f"g{member}" if member else None for member in members])
    model, y = AutoFalkonRegressor(**TWO), np.sin(7.0 * members**2)
    y += np.random.default_rng(0).normal(0, 0.05, 60)  # With equal targets they would be copies.
    assert model.fit(X[members], y).best_score_ > 0.5
    assert model.fit(X[members], y, groups=names).best_score_ < 0.1


@pytest.mark.parametrize("model", [AutoFalkonRegressor(), Search(FalkonRegressor())], ids=str)
def test_groups_of_two_columns_are_refused(model):
    with pytest.raises(ValueError, match=r"groups has the shape \(60, 2\)"):
        model.fit(X, X[:, 0], groups=X > 0)


@pytest.mark.parametrize(
    ("make", "message"), [(pl.LazyFrame, r"collect\(\)"), (pa.record_batch, "pyarrow.Table")]
)
def test_frames_whose_cells_cannot_be_read(make, message):
    with pytest.raises(TypeError, match=message):
        AutoFalkonRegressor().fit(make({"a": X[:, 0]}), X[:, 1])
