"""The search chooses by what its scores can tell, and delivers what it scored."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import make_scorer, roc_auc_score
from sklearn.model_selection import PredefinedSplit, ShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from skfalkon import FalkonClassifier, FalkonRegressor, GradientKernelSearchCV
from skfalkon._data.structure import Structure
from skfalkon._search import results
from skfalkon._search.judging import Scoring
from skfalkon._search.tuning import Tuning
from skfalkon._tuning.descent import descender
from skfalkon._tuning.neighbours import climb
from skfalkon._validation import Verdict
from skfalkon._validation.splits import default_splits
from tests.estimators.test_rare_classes import rare
from tests.reference import curve

ONE_SPLIT = ShuffleSplit(1, test_size=0.25, random_state=0)


def search(estimator=None, **options):
    options = {"cv": ONE_SPLIT, "max_iter": 8, "random_state": 0, "error_score": "raise"} | options
    return GradientKernelSearchCV(estimator or FalkonRegressor(n_centers=60), **options)


def winner(fitted):
    return fitted.cv_results_["gamma_shape"][fitted.best_index_]


def test_the_log_loss_decides_where_accuracy_ties():
    X, y, _ = rare(6000, -5, n_features=8)
    model = FalkonClassifier(n_centers=1000, random_state=0)
    fitted = search(model, cv=None, max_iter=24, gamma_shape="diagonal").fit(X, y)
    assert np.ptp(fitted.cv_results_["mean_test_score"]) == 0 and winner(fitted) == "diagonal"
    new, labels, _ = rare(30_000, -5, seed=9, n_features=8)
    tuned, untuned = (
        roc_auc_score(labels, m.decision_function(new)) for m in (fitted, model.fit(X, y))
    )
    assert tuned > untuned + 0.03


@pytest.mark.parametrize(
    ("best", "weight", "expected"),
    [(0.98, 1, 0.0025), (0.982, 1, 0.0025), (0.983, 1, 0), (0.98, 49, 0)],
    ids=["as a constant", "two rows more", "three rows more", "weights even the classes"],
)
@pytest.mark.parametrize("multilabel", [False, True])
def test_a_lead_in_accuracy_is_luck_only_if_a_constant_does_as_well(
    multilabel, best, weight, expected
):
    rows = np.arange(2000)
    positive = rows % 50 == 0
    y = np.c_[positive, positive] if multilabel else np.where(positive, "yes", "no")
    splits = [(rows[:1000], rows[1000:])] * 2
    assert results.accuracy_margin(best, y, np.where(positive, weight, 1), splits) == expected


def test_one_lucky_row_does_not_choose_the_recipe(monkeypatch):
    X, y, _ = rare(2000, -4, n_features=8)
    test = next(ONE_SPLIT.split(X))[1]
    constant = 1 - y[test].mean()
    scores = iter([constant, constant - 1 / len(test)])
    monkeypatch.setattr(Scoring, "scores", lambda *arguments: next(scores))
    fitted = search(FalkonClassifier(n_centers=300), max_iter=24, gamma_shape="diagonal").fit(X, y)
    assert winner(fitted) == "diagonal" and fitted.best_score_ == constant - 1 / len(test)


def test_the_squared_error_decides_where_a_regressors_metric_ties():
    within_ten = make_scorer(lambda truth, guess: np.mean(np.abs(truth - guess) < 10))
    fitted = search(scoring=within_ten, gamma_shape="diagonal").fit(*curve(200))
    assert fitted.cv_results_["mean_test_score"].tolist() == [1, 1] and winner(fitted) == "diagonal"


@pytest.mark.parametrize(
    ("score", "resolution", "expected"),
    [
        (lambda place: 0.98, 0, -3),
        (lambda place: math.nan, 0, -3),
        (lambda place: 0.98 + 0.001 * (place == 1), 0.0025, -3),
        (lambda place: 0.9 - 0.01 * (place - 2) ** 2, 0.0025, 2),
    ],
    ids=["tied", "unscored", "one row by chance", "telling"],
)
def test_the_finish_follows_the_loss_only_where_the_score_cannot_tell(score, resolution, expected):
    def judge(place):
        return Verdict(score(place), 1 + (place + 3) ** 2, resolution)

    assert climb(judge, judge(0))[0] == pytest.approx(expected)


@pytest.mark.parametrize("n_positive", [2, 3, 5])
@pytest.mark.parametrize("pure", [True, False], ids=["whole groups", "one row a group"])
@pytest.mark.parametrize("n_groups", [20, 600], ids=["folds", "hold-out"])
def test_default_splits_are_stratified_and_grouped(n_groups, pure, n_positive):
    rows = np.arange(5 * n_groups)
    groups = rows // 5
    classes = ((groups < n_positive) & (pure | (rows % 5 == 0))).astype(int)
    for seed in range(10):
        for train, test in default_splits(Structure(len(rows), classes, groups), False, seed):
            assert not np.intersect1d(groups[train], groups[test]).size
            assert set(classes[train]) == set(classes[test]) == {0, 1}


def test_roc_auc_has_a_value_with_few_positive_groups():
    groups = np.arange(100) // 5
    fitted = search(
        FalkonClassifier(), cv=None, scoring="roc_auc", gamma_shape="isotropic", max_iter=2
    )
    fitted.fit(curve(100)[0] + 2 * (groups < 5)[:, None], groups < 5, groups=groups)
    assert fitted.n_splits_ == 5 and fitted.best_score_ > 0.9


@pytest.fixture
def finished(monkeypatch):
    """The shapes that got a finish, each of which multiplies alpha by 3."""
    shapes = []

    def spy(self, path, clock):
        shapes.append(path.values.shape)
        return 1.0, 3.0

    monkeypatch.setattr(Tuning, "_corrections", spy)
    return shapes


def test_a_shape_that_could_win_is_tuned_to_the_end(finished, monkeypatch):
    monkeypatch.setattr(descender, "_LEAD_IN_STEPS", 8)
    monkeypatch.setattr(descender, "_HOPELESS_GAP", math.inf)
    X, y = curve(400, n_features=6)
    beside, alone = (search(max_iter=32, gamma_shape=s).fit(X, y) for s in ("auto", "diagonal"))
    assert sorted(finished[:3]) == ["diagonal", "full", "isotropic"]
    assert not beside.cv_results_["cut_short"].any() and alone.n_iter_ > 8
    scores = beside.cv_results_["mean_test_score"][2], alone.cv_results_["mean_test_score"][1]
    assert scores[0] == pytest.approx(scores[1], abs=0.003)


def test_a_shape_that_was_cut_short_says_so_and_is_delivered_as_scored(finished, monkeypatch):
    monkeypatch.setattr(descender, "_LEAD_IN_STEPS", 8)
    X = curve(400)[0]
    # The diagonal shape gains by dropping a column, and the full shape gains far more.
    y = np.sin(3 * (X[:, 0] + X[:, 1]))
    fitted = search(max_iter=32, refit=lambda results: 2).fit(X, y)
    assert fitted.cv_results_["cut_short"].tolist() == [False, True, True, False]
    assert winner(fitted) == "diagonal" and finished == ["full"] and 1 < fitted.n_iter_ <= 8
    assert fitted.best_params_["alpha"] == pytest.approx(fitted.history_["alpha"][-1])


def test_running_out_of_time_cuts_a_row_short():
    fitted = search(max_time=1e-6, gamma_shape="isotropic").fit(*curve(200))
    assert fitted.cv_results_["cut_short"].tolist() == [False, True]


@pytest.mark.parametrize("shape", ["diagonal", "full"])
def test_a_splits_metric_is_kept_when_an_encoder_gains_a_column(shape, monkeypatch):
    monkeypatch.setattr("skfalkon._search.winner._FEWEST_TO_CONTINUE", 0)
    monkeypatch.setattr(descender.Descender, "polish", lambda self, path, clock: path)
    levels = np.random.default_rng(0).integers(1, 5, (400, 4))
    levels[-1, 0] = 0  # Only the test rows have it, and its column comes first.
    model = make_pipeline(
        OneHotEncoder(handle_unknown="ignore", sparse_output=False), FalkonRegressor()
    )
    cv = PredefinedSplit(np.where(np.arange(400) < 320, -1, 0))
    fitted = search(model, cv=cv, gamma_shape=shape, keep_cv_estimators=True)
    fitted.fit(levels, (levels[:, 1] == 2) + curve(400)[0][:, 0] / 10)
    final, split = fitted.best_estimator_[-1].gamma_, fitted.cv_estimators_[0][-1].gamma_
    assert_allclose(final[1:, 1:] if shape == "full" else final[1:], split, rtol=1e-6)
    assert fitted.n_iter_ > 1 and fitted.feature_importances_.argmax() == 6


def stalling(monkeypatch, n_rows):
    """Make every descent on that many rows keep its start."""
    descend = descender.Descender._descend

    def stalled(self, start, *arguments):
        return start if self.rows.n_rows in n_rows else descend(self, start, *arguments)

    monkeypatch.setattr(descender.Descender, "_descend", stalled)


def test_a_last_descent_that_learns_nothing_gives_way_to_the_splits(monkeypatch):
    stalling(monkeypatch, [400])
    fitted = search(gamma_shape="diagonal").fit(*curve(400))
    assert fitted.n_iter_ > 8 and fitted.feature_importances_[0] > 0.6


def test_a_metric_that_was_never_learned_is_not_passed_off_as_learned(monkeypatch):
    stalling(monkeypatch, [300, 400])
    with pytest.warns(UserWarning, match="diagonal metric was not learned"):
        search(gamma_shape="diagonal", refit=lambda results: 1).fit(*curve(400))


@pytest.mark.filterwarnings("ignore:One or more of the test scores")
def test_it_warns_when_nothing_was_chosen():
    with pytest.warns(UserWarning, match="chose nothing.*scorer failed or gave NaN"):
        fitted = search(scoring=lambda *arguments: math.nan).fit(*curve(100))
    assert winner(fitted) == "untuned"


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("columns", [slice(None), 0], ids=["a row", "a value"])
@pytest.mark.parametrize("scaled", [False, True])
def test_it_recovers_from_a_wild_row(scaled, columns):
    X, y = curve(600, n_features=4)
    X[5, columns] = 999_999
    model = make_pipeline(*[StandardScaler()] * scaled, FalkonRegressor())
    fitted = search(model, max_iter=10, gamma_shape="diagonal").fit(X, y)
    assert fitted.score(*curve(1000, n_features=4, seed=1)) > 0.95
    assert fitted.feature_importances_.argmax() == 0


def test_extreme_rows_that_carry_the_signal_are_tuned_on():
    X, y = curve(1000)
    X[::80, 1] = np.linspace(1e3, 5e3, 13)
    assert (
        search(cv=2, max_iter=20, gamma_shape="diagonal").fit(X, X[:, 1] / 1e3 + y / 10).best_score_
        > 0.9
    )


@pytest.mark.parametrize(
    ("classes", "groups"),
    [
        (np.arange(100) >= 80, np.r_[np.arange(80) // 40, 2:22]),
        (np.r_[np.arange(97) % 2, 2, 2, 2], None),
    ],
    ids=["the common class has two groups", "a third class has three rows"],
)
def test_every_fold_has_every_class(classes, groups):
    for _, test in default_splits(Structure(100, classes.astype(int), groups), False, 0):
        assert set(classes[test]) == set(classes)


@pytest.mark.parametrize("estimator", [FalkonRegressor, FalkonClassifier])
@pytest.mark.parametrize(("n_rows", "cv"), [(4, None), (5, None), (3, [([0, 1], [2])])])
def test_two_training_rows_are_enough(n_rows, cv, estimator):
    scoring = "neg_mean_squared_error"
    fitted = search(estimator(), cv=cv, max_iter=2, scoring=scoring)
    fitted.fit(curve(n_rows)[0], np.arange(n_rows) % 2)
    assert np.isfinite(fitted.cv_results_["mean_test_score"]).all()


def test_one_training_row_is_refused_with_a_remedy():
    with pytest.raises(ValueError, match=r"only 1 sample of weight above zero.*larger splits"):
        search(cv=[([0, 1], [2, 3])]).fit(*curve(4), sample_weight=[1, 0, 1, 1])
