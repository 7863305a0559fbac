"""The default search beside boosted trees and grid searches."""

import multiprocessing
from pathlib import Path

import numpy as np
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer, load_diabetes, load_wine
from sklearn.model_selection import KFold, StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from skfalkon import FalkonClassifier, FalkonRegressor, GradientKernelSearchCV

from . import peers
from .common import installed, load, row, timed


def default_search(is_classification, model_params=None, **params):
    model = (FalkonClassifier if is_classification else FalkonRegressor)(**(model_params or {}))
    return GradientKernelSearchCV(model, random_state=0, **params)


def _warm_up():
    X = np.random.default_rng(0).standard_normal((6000, 3))
    for dtype in ("float32", "float64"):
        params = {"n_centers": 100, "backend": "numba", "dtype": dtype, "solver": "cg"}
        default_search(False, params, max_iter=1).fit(X[:, :2], X.sum(axis=1))


def accuracy(folder, datasets):
    """Test error and time against boosted trees."""
    _warm_up()
    row("", "search", "seconds", "shape", "trees", "seconds", "error ratio")
    ratios = []
    for name in datasets:
        data = load(folder, name)
        search, seconds = timed(default_search(data.is_classification).fit, data.X, data.y)
        trees, theirs = timed(peers.boosted_trees(data.is_classification).fit, data.X, data.y)
        errors = data.error(search), data.error(trees)
        ratios.append(errors[0] / errors[1])
        shape = search.cv_results_["gamma_shape"][search.best_index_]
        row(name, errors[0], seconds, shape, errors[1], theirs, ratios[-1])
    row("geometric mean of the ratios", float(np.exp(np.mean(np.log(ratios)))))


def _beside(folder, datasets, rivals):
    _warm_up()
    for name in datasets:
        data = load(folder, name)
        row(name, "error", "seconds", "time / ours")
        ours = None
        for label, model in {"skfalkon": default_search(False), **rivals(data)}.items():
            _, seconds = timed(model.fit, data.X, data.y)
            ours = ours or seconds
            row(f"  {label}", data.error(model), seconds, seconds / ours)


def grid(folder, datasets):
    """Test error and time against grid searches."""

    def rivals(data):
        models = {"GridSearchCV, Nystroem + Ridge": peers.nystroem_grid_search(*data.X.shape)}
        return models | (
            {"grid on Falkon": peers.FalkonGridSearch()} if installed("falkon") else {}
        )

    _beside(folder, datasets, rivals)


def learners(folder, datasets):
    """Test error and time against other libraries that learn a kernel's metric."""
    kinds = {"gpytorch": peers.SparseGP, "xrfm": peers.XRFM}
    _beside(folder, datasets, lambda _: {k: kind() for k, kind in kinds.items() if installed(k)})


def step(folder, datasets):
    """The time of a descent step, for few rows and for many."""
    _warm_up()
    for n_rows in (20_000, 2_000_000):
        X = np.random.default_rng(0).standard_normal((n_rows, 8), dtype=np.float32)
        y = np.sin(X[:, 0] + X[:, 1]) + 0.1 * X[:, 2] ** 3
        # The time limit only spares the real-size finish, which is not timed here.
        params = {"gamma_shape": "diagonal", "max_iter": 40, "max_time": 8, "refit": False}
        search = default_search(False, {"n_centers": 300}, **params).fit(X, y)
        row(
            f"step at {n_rows:,} rows (ms)",
            1e3 * float(np.median(np.diff(search.history_["time"]))),
        )


def centers(folder, datasets):
    """256 learned centres against 256 uniform ones, both tuned."""
    for name in datasets:
        data = load(folder, name)
        for label, learn in (("uniform", "auto"), ("learned", ["gamma", "alpha", "centers"])):
            search = default_search(data.is_classification, {"n_centers": 256}, learn=learn)
            _, seconds = timed(search.fit, data.X, data.y)
            row(f"{name}, {label}", data.error(search), seconds)


def small(folder, datasets):
    """Nested 5-fold cross-validation: RMSE over the target's spread, or the error rate."""
    sets = {
        f.__name__[5:]: f(return_X_y=True) for f in (load_diabetes, load_wine, load_breast_cancer)
    }
    for name in datasets:
        with np.load(Path(folder) / f"{name}.npz") as archive:
            sets[name] = archive["X"].astype(float), archive["y"]
    row("", "untuned", "its std", "search", "its std")
    for name, (X, y) in sets.items():
        classes = y.dtype.kind != "f"
        cv = (StratifiedKFold if classes else KFold)(5, shuffle=True, random_state=0)
        search, cells = default_search(classes), []
        for model in (search.estimator, search):
            scoring = "accuracy" if classes else "neg_root_mean_squared_error"
            scores = cross_val_score(
                make_pipeline(StandardScaler(), model), X, y, cv=cv, scoring=scoring
            )
            errors = 1 - scores if classes else -scores / y.std()
            cells += [float(errors.mean()), float(errors.std())]
        row(name, *cells)
    random = np.random.default_rng(0)
    noise = default_search(False).fit(
        random.standard_normal((300, 30)), random.standard_normal(300)
    )
    row("best_score_ on pure noise", float(noise.best_score_))


def units(folder, datasets):
    """Unscaled columns and a target in the millions, against other seeds."""
    for name in datasets:
        data, raw = load(folder, name), load(folder, name, standardise=False)
        search = default_search(False)
        for seed in (0, 1, 2):
            row(
                f"{name}, seed {seed}",
                data.error(clone(search).set_params(random_state=seed).fit(data.X, data.y)),
            )
        raw = raw._replace(y=1e6 * raw.y + 5e6, y_test=1e6 * raw.y_test + 5e6)
        row(f"{name}, unscaled, seed 0", raw.error(search.fit(raw.X, raw.y)) / 1e6)


def _spin():
    while True:
        pass


def _on_diabetes(n_threads):
    with threadpool_limits(n_threads):
        return timed(default_search(False).fit, *load_diabetes(return_X_y=True))[1]


def first_try(folder, datasets):
    """A small search, on diabetes: with all threads, with one, and on a busy machine."""
    row("", "seconds")
    for label, n_threads in (("every thread", None), ("one thread", 1)):
        row(f"diabetes, {label}", min(_on_diabetes(n_threads) for _ in range(2)))
    busy = multiprocessing.Process(target=_spin, daemon=True)
    busy.start()
    try:
        row("diabetes, beside a busy process", min(_on_diabetes(None) for _ in range(2)))
    finally:
        busy.terminate()
