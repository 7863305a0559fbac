"""`explain`: its time for a row, and its distance from exact Shapley values."""

import time
from dataclasses import replace

import numpy as np
from sklearn.datasets import make_friedman1

from skfalkon import AutoFalkonRegressor, FalkonRegressor
from skfalkon._tables import Separable

from .common import row
from .tables import auto_for, load

TABLES = "california kin40k protein wine_quality used_cars hpc_jobs electricity adult"
N_TRAINED, N_COLUMNS, N_COMPARED, N_TIMED = 5000, 8, 20, 100


def _milliseconds(model, X):
    """The processor's time for a row, after a first call that compiles."""
    model.explain(X[:N_COMPARED])
    began = time.process_time()
    model.explain(X)
    return 1000 * (time.process_time() - began) / len(X)


def speed(folder, datasets):
    """Milliseconds a row on 20 generated columns, for blends of models with 4000 centres each."""
    X, y = make_friedman1(N_TRAINED + N_TIMED, 20, noise=1, random_state=0)
    (X, new), y = np.split(X, [N_TRAINED]), y[:N_TRAINED]
    model = AutoFalkonRegressor(random_state=0).fit(X, y)
    row("", "ms a row")
    for kernels in ["laplacian"], ["matern"], ["laplacian", "matern"]:
        members = (FalkonRegressor(kernel=kernel, n_centers=4000) for kernel in kernels)
        # A tuned blend chooses its own centres, and may drop columns. These only take its warps.
        warp, encoded = model.estimators_[0].warp_, model.encoder_.transform(X)
        model.estimators_ = [each.set_params(warp=warp).fit(encoded, y) for each in members]
        model.weights_ = np.full(len(kernels), 1 / len(kernels))
        row(" and ".join(kernels), _milliseconds(model, new))


def accuracy(folder, datasets):
    """On 8 columns, the distance from exact values, and from those against all training rows."""
    row("", "from exact", "all rows", "ms a row")
    for name in datasets:
        table = load(folder, name)
        X, new = table.X.iloc[:N_TRAINED, :N_COLUMNS], table.X_test.iloc[:N_TIMED, :N_COLUMNS]
        model = auto_for(table).fit(X, table.y[:N_TRAINED])
        walks = model._walks(form := Separable(model.encoder_))
        trained, rows = (next(form.blocks(each))[-1] for each in (X, new[:N_COMPARED]))
        others = replace(walks, n_rounds=0), replace(walks, background=trained, n_rounds=1)
        exact, against_all = (each.values(rows, walks.predict(rows)) for each in others)
        values = model.explain(new[:N_COMPARED]).values.reshape(exact.shape)
        errors = (np.linalg.norm(values - v) / np.linalg.norm(v) for v in (exact, against_all))
        row(name, *errors, _milliseconds(model, new))
