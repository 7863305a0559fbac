"""Preprocessing, metadata and scorers as they come in notebooks."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import sklearn
import torch
from numpy.testing import assert_array_equal
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.metrics import make_scorer, r2_score
from sklearn.model_selection import LeaveOneGroupOut, ShuffleSplit
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, StandardScaler, TargetEncoder

from skfalkon import FalkonClassifier, FalkonRegressor, GradientKernelSearchCV, TableEncoder
from skfalkon._search import columns, results, winner
from skfalkon._tuning.descent import batches, descender
from skfalkon._validation import Dataset, Preprocessed
from tests.reference import assert_close, curve

X, y = curve(240)
SMALL = FalkonRegressor(n_centers=20)


def search(estimator=SMALL, **params):
    usual = {"cv": 2, "max_iter": 3, "gamma_shape": "diagonal", "error_score": "raise"}
    return GradientKernelSearchCV(estimator, random_state=0, **(usual | params))


@pytest.mark.parametrize("scoring", [None, lambda model, X, y: model.score(X, y)])
@pytest.mark.usefixtures("brief")
def test_steps_that_work_in_place(scoring, monkeypatch):
    losses, best_of_tied = [], results.best_of_tied
    monkeypatch.setattr(results, "best_of_tied", lambda *a: losses.append(a[1]) or best_of_tied(*a))
    params = {"scoring": scoring, "return_train_score": True, "keep_cv_estimators": True}
    copying, in_place = (
        search(make_pipeline(StandardScaler(copy=copy), SMALL), **params).fit(10 * X + 50, y)
        for copy in (True, False)
    )
    for name in ("mean_test_score", "mean_train_score"):
        assert_close(in_place.cv_results_[name], copying.cv_results_[name], 1e-9)
    assert_close(in_place.oof_predictions_, copying.oof_predictions_, 1e-9)
    if scoring is None:  # Then the loss on the test rows breaks ties.
        assert_close(losses[1], losses[0], 1e-9)


@pytest.mark.usefixtures("brief")
def test_steps_may_use_autograd():
    def differentiate(rows):
        weight = torch.ones(1, requires_grad=True)
        return rows * torch.autograd.grad(weight.square().sum(), weight)[0].item()

    assert (
        search(make_pipeline(FunctionTransformer(differentiate), SMALL)).fit(X, y).score(X, y) > 0
    )


def test_a_target_encoder_does_not_leak_into_the_finish():
    random, scores = np.random.default_rng(0), []
    codes, noise = random.integers(400, size=(600, 1)), random.standard_normal(600)

    def correlation(truth, predicted):
        scores.append(abs(np.corrcoef(truth, predicted)[0, 1]))
        return r2_score(truth, predicted)

    model = make_pipeline(TargetEncoder(target_type="continuous", smooth=0.0), SMALL)
    search(model, scoring=make_scorer(correlation)).fit(codes, noise)
    assert len(scores) > 10 and np.nanmean(scores) < 0.25


def test_other_rare_indicators_are_not_taken_for_the_same_columns(monkeypatch):
    monkeypatch.setattr(winner, "_FEWEST_TO_CONTINUE", 0)
    monkeypatch.setattr(descender.Descender, "polish", None)
    rows = np.c_[X, np.eye(240)[:, 7], np.eye(240)[:, 9]]

    class Swap(FunctionTransformer):
        def fit(self, X, y=None):
            self.order_ = [0, 1, 2, 4, 3] if len(X) == 240 else [0, 1, 2, 3, 4]
            return self

        def transform(self, X):
            return X[:, self.order_]

    cv = [(np.arange(200), np.arange(200, 240))]
    fitted = search(make_pipeline(Swap(), SMALL), cv=cv, refit=lambda results: 1).fit(rows, y)
    assert fitted.n_iter_ <= 3


@pytest.mark.parametrize("shape", ["diagonal", "full"])
def test_the_unit_of_a_column_that_never_varied_does_not_matter(shape):
    cv, later = [(np.arange(160), np.arange(160, 240))], np.arange(240) >= 160
    small, large = (
        search(cv=cv, gamma_shape=shape).fit(np.c_[X, unit * later], y).cv_results_
        for unit in (1e-3, 1e3)
    )
    assert_close(large["mean_test_score"][1], small["mean_test_score"][1], 1e-9)


@pytest.mark.usefixtures("brief")
def test_groups_are_routed_to_the_default_splits():
    groups = np.arange(240) // 10
    expected = search(cv=None).fit(X, y, groups=groups).cv_results_["mean_test_score"]
    with sklearn.config_context(enable_metadata_routing=True):
        routed = search(cv=None).fit(X, y, groups=groups)
    assert_array_equal(routed.cv_results_["mean_test_score"], expected)


def test_two_training_groups_go_to_different_halves(monkeypatch):
    groups, shared, draw = np.arange(240) // 80, [], batches.Minibatches.draw

    def spy(self):
        batch = draw(self)
        halves = (set(half.X[:, -1]) for half in (batch.fit, batch.validation))
        shared.append(set.intersection(*halves))
        return batch

    monkeypatch.setattr(batches.Minibatches, "draw", spy)
    search(cv=LeaveOneGroupOut()).fit(np.c_[X, groups], y, groups=groups)
    assert shared and not any(shared)


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_metric_that_only_reports_changes_nothing():
    def fussy(truth, predicted):
        if len(truth) < 100:
            raise ValueError("Too few rows.")
        return 0.0

    alone, both = (
        search(
            scoring={"r2": "r2", **more},
            refit="r2",
            cv=ShuffleSplit(1, test_size=0.5, random_state=0),
        )
        .fit(X, y)
        .best_params_
        for more in ({}, {"fussy": make_scorer(fussy)})
    )
    np.testing.assert_equal(both, alone)


@pytest.mark.usefixtures("brief")
def test_sparse_multilabel_targets():
    labels, model = (X > 0).astype(int), FalkonClassifier(n_centers=20)
    dense, sparse = (search(model, cv=None).fit(X, Y) for Y in (labels, sp.csr_array(labels)))
    assert_array_equal(sparse.decision_function(X), dense.decision_function(X))


class ReadsY(TableEncoder):
    def fit_transform(self, X, y=None):
        return super().fit_transform(X, np.exp(y))


class FitsThenTransforms(TransformerMixin, BaseEstimator):
    def __init__(self, inner):
        self.inner = inner

    def fit(self, X, y=None):
        self.inner_ = clone(self.inner).fit(X, y)
        return self

    def transform(self, X):
        return self.inner_.transform(X)


FRAME = pd.DataFrame(X, columns=list("abc"))
DROPS_B = FunctionTransformer(
    lambda frame: frame.drop(columns="b"), feature_names_out=lambda _, n: pd.Index(n).drop("b")
)


@pytest.mark.usefixtures("brief")
@pytest.mark.parametrize(
    "steps",
    [[DROPS_B, TableEncoder()], [ReadsY()], [FitsThenTransforms(make_pipeline(TableEncoder()))]],
    ids=["real names", "a subclass", "a wrapper"],
)
def test_an_encoder_among_a_callers_own_steps(steps):
    fitted = search(make_pipeline(*steps, SMALL)).fit(FRAME, y)
    assert fitted.n_iter_ > 1 and fitted.score(FRAME, y) > 0.7


def test_a_subclass_that_would_split_groups_is_refused():
    with pytest.raises(TypeError, match="ReadsY has a fit of its own"):
        search(make_pipeline(ReadsY(), SMALL), cv=None).fit(FRAME, y, groups=np.arange(240) // 10)


@pytest.mark.parametrize("wrap", [lambda encoder: encoder, make_union, make_pipeline])
def test_estimated_columns_are_found_wherever_the_encoder_is(wrap):
    table = FRAME.assign(c=[f"level {i % 40}" for i in range(240)])
    prepared = Preprocessed.of(
        make_pipeline(wrap(TableEncoder()), SMALL), Dataset(240, X=table, y=y)
    )
    names = prepared.chain.input_names()
    found = columns.estimated_columns(prepared, columns.Fingerprint(None, None, names))
    assert [name.split("__")[-1] for name in names[found]] == ["c_target", "c_count"]


def test_a_matrix_for_too_many_columns_is_refused():
    wide = sp.random_array((240, 9000), density=0.002, random_state=0, format="csr")
    with pytest.raises(ValueError, match="Use 'diagonal'"):
        search(gamma_shape="full", error_score=np.nan).fit(wide, y)
