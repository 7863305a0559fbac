"""What a time limit leaves out. The clock moves only when a test moves it."""

import math
from types import SimpleNamespace

import numpy as np
import pytest

from skfalkon import AutoFalkonClassifier, FalkonRegressor
from skfalkon._auto.recipes import TableSize, recipes_for
from skfalkon._tuning import Clock
from skfalkon._tuning.limits import centers_within, rows_within, tuning_within
from skfalkon._validation import Dataset
from tests.reference import curve

N_ROWS = 200_000
RECIPES = recipes_for(TableSize(N_ROWS, 8, 8), FalkonRegressor(random_state=0))
CLASSES = 1 * (np.arange(N_ROWS) < 3)
TABLE = Dataset(N_ROWS, CLASSES, X=np.zeros((N_ROWS, 1)), y=CLASSES)


@pytest.fixture
def now(monkeypatch):
    now = SimpleNamespace(seconds=0.0)
    monkeypatch.setattr(
        "skfalkon._tuning.clock.time", SimpleNamespace(monotonic=lambda: now.seconds)
    )
    return now


def reader(now, seconds_of_a_row, fixed=0.0):
    def read(sample):
        now.seconds += fixed + seconds_of_a_row * sample.n_rows
        return RECIPES[0]

    return read


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seconds", [math.inf, 30])
def test_all_rows_are_kept_if_there_is_time(now, seconds):
    """A small sample's fixed cost must not make the whole table look slow."""
    assert rows_within(TABLE, Clock(seconds), reader(now, 5e-6, fixed=0.02), 0)[0].all()
    assert now.seconds < 0.03 * seconds


@pytest.mark.parametrize(
    ("seconds", "seconds_of_a_row", "fewest", "most"),
    [(1e-9, 0, 1000, 1000), (10, 1e-4, 8000, 12_000), (3, 0, 30_000, 70_000)],
    ids=["no time", "slow to read", "slow to fit"],
)
def test_a_sample_has_every_class_and_comes_with_a_warning(
    now, seconds, seconds_of_a_row, fewest, most
):
    with pytest.warns(UserWarning, match="of the 200,000 rows.*Raise max_time"):
        kept, _ = rows_within(TABLE, Clock(seconds), reader(now, seconds_of_a_row), 0)
    assert fewest <= kept.sum() <= most and kept[:3].any()


@pytest.mark.parametrize(
    ("seconds", "own_splits", "expected"),
    [(math.inf, False, (2, 5)), (4, False, (2, 2)), (4, True, (1, 5)), (1, False, (1, 1))],
)
def test_splits_are_given_up_before_recipes(now, seconds, own_splits, expected):
    clock, splits = Clock(seconds), [(np.arange(1500), np.arange(1))] * 5
    now.seconds += 0.4
    assert tuple(map(len, tuning_within(RECIPES, splits, own_splits, clock))) == expected


@pytest.mark.parametrize(("seconds", "expected"), [(math.inf, 4000), (1, 1000), (-1, 200)])
def test_centres(seconds, expected):
    assert 0.9 * expected <= centers_within(lambda n: n / 1000, seconds, 4000) <= expected


@pytest.mark.usefixtures("brief")
@pytest.mark.parametrize("cv", [None, 2])
def test_a_fit_on_a_sample_knows_every_class(cv):
    X, y = curve(3000)
    labels = np.where(np.arange(3000) < 4, 2, y > 0)
    model = AutoFalkonClassifier(max_time=1e-9, cv=cv, random_state=0)
    with pytest.warns(UserWarning, match="only 1,000 of the 2,500 rows"):
        model.fit(X, labels, sample_weight=np.arange(3000) < 2500)
    assert model.estimators_[0].classes_.tolist() == [0, 1, 2]
    assert len(model.estimators_[0].centers_) == 200 and model.score(X, labels) > 0.85
