"""The exact kernel machine, ``n_centers="all"``, and the spread of its predictions."""

import time

import numpy as np
from sklearn.base import clone

from skfalkon import FalkonClassifier, FalkonRegressor, GradientKernelSearchCV
from skfalkon._estimators import Caller, fit_for

from . import peers
from .common import Dataset, in_new_process, installed, load, measured, row, timed

ALL_ROWS = {"n_centers": "all", "memory_limit": "1GB", "device": "cpu"}
ALPHAS = 1e-4, 1e-2, 1.0
# GPyTorch holds several copies of the kernel matrix, so it gets the most of these that fit.
PEER_ROWS = 32_000, 24_000, 16_000, 8000


def _tuned(data, model):
    return GradientKernelSearchCV(model, random_state=0).fit(data.X, data.y)


def _beside_gpytorch(data, model):
    """Both fit and predict. Ours goes last, on as many rows as the peer could take."""
    for solver in ("cg", "cholesky"):
        peer = peers.ExactGP(model.gamma, model.alpha, solver)
        n_rows = next(n for n in PEER_ROWS if n <= len(data.y) and peer.fits_in_memory(n))
        some = data._replace(X=data.X[:n_rows], y=data.y[:n_rows])
        theirs, ours = (
            in_new_process(_fit_and_predict, each, some) for each in (peer, clone(model))
        )
        row(f"  GPyTorch, {solver}, {n_rows} rows", theirs[0], "", *theirs[1:], theirs[1] / ours[1])
        row("  skfalkon on those", ours[0], "", *ours[1:])


def _fit_and_predict(model, data):
    error, seconds, megabytes = measured(lambda: data.error(model.fit(data.X, data.y)))
    return error, seconds, round(megabytes)


def search(folder, datasets):
    """A default search, fits of its kernel at other alphas, and one beside GPyTorch's."""
    for name in datasets:
        data = load(folder, name)
        kind = FalkonClassifier if data.is_classification else FalkonRegressor
        found, seconds = timed(_tuned, data, kind(**ALL_ROWS))
        best = found.best_estimator_
        row(name, "error", "iterations", "seconds", "peak MB", "time / ours")
        row(f"  search, alpha={best.alpha:.2g}", data.error(best), best.n_iter_, seconds)
        for alpha in ALPHAS:
            model, seconds = timed(clone(best).set_params(alpha=alpha).fit, data.X, data.y)
            row(f"  fit, alpha={alpha:g}", data.error(model), model.n_iter_, seconds)
        if name == datasets[0] and installed("gpytorch") and not data.is_classification:
            _beside_gpytorch(data, clone(best).set_params(alpha=ALPHAS[0]))


def _growing_fit(folder, name, share):
    data, ticks = load(folder, name), []
    n_rows = int(share * len(data.y))
    model = FalkonRegressor(0.1, gamma=0.1, **ALL_ROWS)
    clone(model).fit(data.X[:6000], data.y[:6000])  # It compiles.
    caller = Caller(lambda: ticks.append(time.perf_counter()))
    _, seconds, megabytes = measured(fit_for, caller, model, data.X[:n_rows], data.y[:n_rows])
    each = float(np.median(np.diff(ticks)))
    return n_rows, data.error(model), model.n_iter_, seconds, each, round(megabytes)


def growth(folder, datasets):
    """Time and memory of one fit as the rows double, each in a process of its own."""
    for name in datasets:
        row(name, "error", "iterations", "seconds", "each", "peak MB")
        for share in (1 / 8, 1 / 4, 1 / 2, 1):
            n_rows, *cells = in_new_process(_growing_fit, folder, name, share)
            row(f"  {n_rows} rows", *cells)


def _curve():
    random = np.random.default_rng(0)
    X = random.uniform(-3, 3, (12_000, 1))
    y = np.sin(2 * X[:, 0]) + X[:, 0] / 2 + 0.3 * random.standard_normal(len(X))
    return Dataset(X[:8000], y[:8000], X[8000:], y[8000:], False)


def bands(folder, datasets):
    """The share of test rows inside the 95% bands of a default search's model."""
    row("", "error", "covered", "refit s", "ms a row")
    for name in [*datasets, "curve"]:
        data = _curve() if name == "curve" else load(folder, name)
        for n_centers in ("auto", "all"):
            found = _tuned(
                data, FalkonRegressor(uncertainty=True, **ALL_ROWS | {"n_centers": n_centers})
            )
            (mean, std), seconds = timed(found.predict, data.X_test, return_std=True)
            width = 1.96 * np.sqrt(std**2 + found.best_estimator_.noise_variance_)
            covered = float(np.mean(abs(data.y_test - mean) <= width))
            cells = data.error(found), covered, found.refit_time_, 1e3 * seconds / len(mean)
            row(f"{name}, n_centers={n_centers}", *cells)
