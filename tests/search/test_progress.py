"""The progress bar, and descents that run side by side."""

import threading
from contextlib import suppress

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from skfalkon import FalkonRegressor, GradientKernelSearchCV
from skfalkon._estimators.fitting.progress import Bar
from skfalkon._runtime import threads
from skfalkon._tuning.descent import steps
from skfalkon._tuning.descent.descender import Descender
from tests.reference import curve


def test_the_bar_names_its_work_and_moves_during_real_size_fits(monkeypatch, capsys):
    seen, update = [], Bar.update
    monkeypatch.setattr(
        Bar, "update", lambda bar, n: (update(bar, n), seen.append((bar.desc, bar.n)))
    )
    model = FalkonRegressor(n_centers=20, solver="cg")
    settings = {"gamma_shape": "diagonal", "max_iter": 8, "cv": 2, "verbose": 1, "random_state": 0}
    GradientKernelSearchCV(model, {"nu": [0.5]}, **settings).fit(*curve(200))
    labels, places = map(np.array, zip(*seen, strict=True))
    assert {"fold 1/2, nu=0.5: untuned", "fold 1/2, nu=0.5: diagonal, scoring"} <= set(labels)
    for phase in ("diagonal, descent", "diagonal, real-size fits"):
        assert len(set(places[labels == f"fold 2/2, nu=0.5: {phase}"])) > 5
    assert "all rows: diagonal, refit" in labels
    assert (np.diff(places) >= 0).all() and places[-1] == pytest.approx(100)
    assert "100%" in capsys.readouterr().err


def test_folds_side_by_side_give_the_same_scores_and_a_failure_stays_in_its_fold(monkeypatch):
    monkeypatch.setattr(steps, "_FEWEST_FOR_THREADS", 0)
    meeting, descend, counts = threading.Barrier(2, timeout=60), Descender.descend, set()
    search = GradientKernelSearchCV(FalkonRegressor(), gamma_shape="diagonal", cv=2, random_state=0)
    X, y = curve(201)

    def scores(n_threads):
        with threads.own_threads():
            threads._allowed.set(n_threads)
            results = search.fit(X, y).cv_results_
        return [results[f"split{k}_test_score"][1] for k in range(2)]

    def failing(self, *arguments):
        if self.rows.n_rows < len(X):
            meeting.wait()  # Both folds are in their descents at once.
            counts.add((threads.thread_count(), torch.get_num_threads(), torch.is_grad_enabled()))
        if self.rows.n_rows == 101:
            raise FloatingPointError
        return descend(self, *arguments)

    alone = scores(1)
    assert_allclose(scores(2), alone, rtol=1e-9)
    monkeypatch.setattr(Descender, "descend", failing)
    with pytest.warns(Warning, match=r"fits failed|non-finite"):
        assert_allclose(scores(2), [alone[0], np.nan], rtol=1e-9)
    assert counts == {(1, 1, False)}


def test_small_work_runs_on_one_thread_and_gives_the_others_back():
    before = threads.thread_count(), torch.get_num_threads()
    with suppress(KeyError), threads.threads_for(1e6):
        assert (threads.thread_count(), torch.get_num_threads()) == (1, 1)
        raise KeyError
    with threads.threads_for(1e12):
        assert (threads.thread_count(), torch.get_num_threads()) == before
    with threads.own_threads():
        assert (threads.thread_count(), torch.get_num_threads()) == (before[0], 1)
