"""Fits and predictions beside each peer that is installed."""

import time

import numpy as np
from sklearn.base import clone
from sklearn.metrics import log_loss

from skfalkon import FalkonClassifier, FalkonRegressor

from . import peers
from .common import in_new_process, installed, load, measured, row, timed

N_CENTERS = 4000
LOG_LOSS_ROWS = 26_000
# Any other set gets the RBF kernel with gamma = 1 / n_features and alpha = 0.1.
SETTINGS = {"kin40k": ("rbf", 0.173, 0.0032), "flights": ("matern", 0.1, 0.1)}
OURS = {
    "skfalkon": {},
    "skfalkon, memory_limit=1GB": {"memory_limit": "1GB"},
    "skfalkon, exact": {"solver": "cholesky", "dtype": "float64"},
}


def _contender(name, data, kernel, gamma, alpha, centers):
    """Falkon gets `centers`, so that only the solvers differ; the others draw as many."""
    n_centers = len(centers)
    if name == "Falkon":
        return peers.FalkonLibrary(data.is_classification, kernel, gamma, alpha, centers)
    if name == "Nystroem + Ridge":
        return peers.nystroem_ridge(data.is_classification, gamma, alpha, n_centers)
    kind = FalkonClassifier if data.is_classification else FalkonRegressor
    model = kind(
        alpha, kernel=kernel, gamma=gamma, n_centers=n_centers, dtype="float32", random_state=0
    )
    return model.set_params(device="cpu", **OURS[name])


def _fit_once(folder, dataset, name, centers):
    data = load(folder, dataset)
    settings = SETTINGS.get(dataset, ("rbf", 1 / data.X.shape[1], 0.1))
    warm_up = _contender(name, data, *settings, data.X[:200])
    if name in OURS:
        warm_up.set_params(backend="numba", solver=OURS[name].get("solver", "cg"))
    warm_up.fit(data.X[:3000], data.y[:3000])
    model, seconds, megabytes = measured(
        _contender(name, data, *settings, centers).fit, data.X, data.y
    )
    return data.error(model), seconds, megabytes, getattr(model, "centers_", centers)


def fit(folder, datasets):
    """Test error, time and peak memory of one fit, each in a process of its own."""
    for dataset in datasets:
        X = load(folder, dataset).X
        large, kernel = len(X) > 50_000, SETTINGS.get(dataset, ("rbf",))[0]
        names = ["skfalkon", "skfalkon, memory_limit=1GB" if large else "skfalkon, exact"]
        # Nystroem holds every row's features, and has no fast Matérn kernel.
        names += ["Nystroem + Ridge"] * (not large and kernel == "rbf")
        names += ["Falkon"] * installed("falkon")
        row(dataset, "error", "seconds", "peak MB", "time / ours")
        ours, centers = None, X[:N_CENTERS]
        for name in names:
            result = in_new_process(_fit_once, folder, dataset, name, centers)
            error, seconds, megabytes, centers = result
            ours = ours or seconds
            row(f"  {name}", error, seconds, round(megabytes), seconds / ours)


def _log_loss_fit(folder, dataset, n_centers):
    data = load(folder, dataset)
    X, y = data.X[:LOG_LOSS_ROWS], data.y[:LOG_LOSS_ROWS]
    model = FalkonClassifier(0.1, kernel="laplacian", loss="log_loss", device="cpu", random_state=0)
    clone(model).set_params(n_centers=1000, backend="numba").fit(X[:3000], y[:3000])  # Compiles.
    _, seconds, megabytes = measured(model.set_params(n_centers=n_centers).fit, X, y)
    error = log_loss(data.y_test, model.predict_proba(data.X_test), labels=model.classes_)
    return float(error), model.n_iter_, round(megabytes), seconds


def log_loss_scaling(folder, datasets):
    """The log loss with 4000 and 12,000 centres on up to 26,000 rows."""
    for dataset in datasets:
        row(dataset, "log loss", "steps", "peak MB", "seconds", "time / first")
        first = None
        for n_centers in (N_CENTERS, 3 * N_CENTERS):
            *cells, seconds = in_new_process(_log_loss_fit, folder, dataset, n_centers)
            first = first or seconds
            row(f"  {n_centers} centres", *cells, seconds, seconds / first)


def _rows(n_rows):
    X = np.random.default_rng(0).standard_normal((n_rows, 8))
    return X, np.sin(X[:, 0])


def _first_fit():
    return timed(FalkonRegressor().fit, *_rows(1000))[1]


def latency(folder, datasets):
    """Predicting one row of 8 columns, and the first fit in a new process."""
    X, y = _rows(6000)
    models = {
        "skfalkon": FalkonRegressor(kernel="rbf", n_centers=N_CENTERS, device="cpu"),
        "Nystroem + Ridge": peers.nystroem_ridge(False, 1 / 8, 0.1, N_CENTERS),
    }
    for name, model in models.items():
        model.fit(X, y)
        time.sleep(1)  # Lets the fit's threads come to rest.
        times = [timed(model.predict, X[i : i + 1])[1] for i in range(300)]
        row(f"one row, {name} (ms)", 1e3 * float(np.median(times)))
    row("first fit, 1000 rows (s)", in_new_process(_first_fit))
