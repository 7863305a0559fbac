"""What users wait for: the search beside a grid, a second core, a time limit and the bar."""

import io
import re
import time
import warnings
from contextlib import redirect_stderr
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

from skfalkon import (
    AutoFalkonClassifier,
    AutoFalkonRegressor,
    FalkonClassifier,
    GradientKernelSearchCV,
)

from . import tables
from .common import row, timed

SVC_GRID = {"svc__C": [0.1, 1, 10, 100], "svc__gamma": [1e-3, 1e-2, 1e-1, 1]}
SIZES = 400, 1500, 3000, 5000
# The rows that a search's accuracy is measured on.
MOST_TESTED = 4000


def _numbers(folder, name):
    if (path := Path(folder) / f"{name}.npz").exists():
        with np.load(path) as archive:
            return archive["X"].astype(float), archive["y"]
    table = tables.load(folder, name)
    return table.X.to_numpy(float), table.y


def _warm_up():
    """Compile what the timed fits use. A process does that once, in about a second."""
    X, y = load_breast_cancer(return_X_y=True)
    AutoFalkonClassifier(random_state=0).fit(X[:, :5], y)
    GradientKernelSearchCV(FalkonClassifier(), random_state=0).fit(X[:, :5], y)


def against_svc(folder, datasets):
    """The default search beside a 16-point, 5-fold grid on SVC, both after StandardScaler."""
    _warm_up()
    cases = [("breast_cancer", 398, *load_breast_cancer(return_X_y=True))]
    cases += [("digits", 1000, *load_digits(return_X_y=True))]
    cases += [(name, size, *_numbers(folder, name)) for name in datasets for size in SIZES]
    row("", "seconds", "grid's", "ratio", "accuracy", "grid's")
    for name, size, X, y in cases:
        order = np.random.default_rng(0).permutation(len(y))
        train, test = order[:size], order[size : size + MOST_TESTED]
        models = (
            GradientKernelSearchCV(
                make_pipeline(StandardScaler(), FalkonClassifier()), random_state=0
            ),
            GridSearchCV(make_pipeline(StandardScaler(), SVC()), SVC_GRID),
        )
        with warnings.catch_warnings():
            warnings.simplefilter(
                "ignore"
            )  # A rare class may have fewer rows than there are folds.
            seconds = [timed(model.fit, X[train], y[train])[1] for model in models]
        scores = (float(model.score(X[test], y[test])) for model in models)
        row(f"{name}, {size} × {X.shape[1]}", *seconds, seconds[0] / seconds[1], *scores)


def cores(folder, datasets):
    """Seconds of AutoFalkon* on one thread and on two, for 1000 rows and for up to 20,000."""
    _warm_up()
    row("", "one", "two", "speed-up")
    for name in datasets:
        table = tables.load(folder, name)
        for size in (1000, 20_000):
            seconds, X, y = [], table.X[:size], table.y[:size]
            for n_threads in (1, 2):
                with threadpool_limits(n_threads):
                    seconds.append(timed(tables.auto_for(table).fit, X, y)[1])
            row(f"{name}, {len(y)} rows", *seconds, seconds[0] / seconds[1])


def robust(folder, datasets):
    """AutoFalkonRegressor's seconds and mean absolute error under two losses."""
    row("", "squared: s", "error", "absolute: s", "error", "time ratio")
    for name in datasets:
        table, cells = tables.load(folder, name), []
        for loss in ("squared_error", "absolute_error"):
            model = AutoFalkonRegressor(loss=loss, random_state=0)
            cells.append(timed(model.fit, table.X, table.y)[1])
            cells.append(float(abs(model.predict(table.X_test) - table.y_test).mean()))
        row(name, *cells, cells[2] / cells[0])


def _generated(n_rows, n_classes):
    """Eight numbers and two categories, with a target or with classes that are cut from it."""
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.standard_normal((n_rows + 10_000, 8))).add_prefix("x")
    kinds, shops = (random.integers(size, size=len(X)) for size in (5, 300))
    y = np.sin(2 * X.x0) + X.x1 * X.x2 + kinds / 4 + 0.3 * random.standard_normal(len(X))
    X = X.assign(kind=[f"k{k}" for k in kinds], shop=[f"s{k}" for k in shops])
    y = pd.qcut(y, n_classes, labels=False).to_numpy() if n_classes else y.to_numpy()
    return tables.Table(X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:], bool(n_classes))


def max_time(folder, datasets):
    """A fit's time as a share of its limit, and its error. The first fit also compiles."""
    cases = {
        "50,000 rows, 8 classes": _generated(50_000, 8),
        "1,000,000 rows": _generated(10**6, 0),
    }
    cases |= {name: tables.load(folder, name) for name in datasets}
    limits = 3, 5, 15
    row("", *(heading for limit in limits for heading in (f"{limit} s", "error")))
    for name, table in cases.items():
        cells = []
        for limit in limits:
            model = tables.auto_for(table).set_params(max_time=limit)
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # They say that it was fitted on a sample.
                cells += [timed(model.fit, table.X, table.y)[1] / limit, table.error(model)]
        row(name, *cells)


class _Promises(io.StringIO):
    """Stands in for the terminal, and keeps when each time left was shown."""

    def __init__(self):
        super().__init__()
        self.shown = []

    def write(self, text):
        if found := re.search(r"<(\d+):(\d+)\]", text):
            self.shown.append((time.perf_counter(), 60 * int(found[1]) + int(found[2]) + 0.5))
        return len(text)


def promised_totals(fit):
    """The whole times that the bar implied after the first fifth of a fit, over the true one."""
    began = time.perf_counter()
    with redirect_stderr(_Promises()) as terminal:
        seconds = timed(fit)[1]
    moments, left = np.transpose(terminal.shown) - [[began], [0]]
    return ((moments + left) / seconds)[moments > seconds / 5]


def bar(folder, datasets):
    """The lowest and the highest whole time that the bar implies, over the true one."""
    row("", "lowest", "highest")
    for name in datasets:
        table = tables.load(folder, name)
        model = tables.auto_for(table).set_params(verbose=1)
        ratios = promised_totals(lambda: model.fit(table.X, table.y))  # noqa: B023
        row(name, float(ratios.min()), float(ratios.max()))
