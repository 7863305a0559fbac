"""Probabilities and sparse input."""

import numpy as np
import scipy.sparse as sp
from sklearn.calibration import CalibratedClassifierCV
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from skfalkon import FalkonClassifier, FalkonRegressor

from .common import in_new_process, load, measured, row, timed


def _compare(data, models):
    FalkonClassifier(n_centers=50, backend="numba", solver="cg").fit(data.X[:2000], data.y[:2000])
    ours = None
    for label, model in models.items():
        _, seconds = timed(model.fit, data.X, data.y)
        ours = ours or seconds
        loss = log_loss(data.y_test, model.predict_proba(data.X_test))
        row(f"  {label}", float(loss), data.error(model), seconds, seconds / ours)


def logistic(folder, datasets):
    """Kernel logistic regression with 2000 centres and alpha = 0.1."""
    for name in datasets:
        data = load(folder, name)
        gamma = 1 / data.X.shape[1]
        nystroem = Nystroem(gamma=gamma, n_components=2000, random_state=0)
        rows = np.random.RandomState(0).permutation(len(data.X))[:2000]  # As Nystroem draws them.
        ours = FalkonClassifier(
            kernel="rbf", gamma=gamma, centers=data.X[rows], loss="log_loss", random_state=0
        )
        theirs = make_pipeline(nystroem, LogisticRegression(C=10, max_iter=5000))
        row(name, "log loss", "error", "seconds", "time / ours")
        _compare(data, {"skfalkon": ours, "Nystroem + LogisticRegression": theirs})


def calibration(folder, datasets):
    """The default classifier's probabilities; more than 16,000 rows are cut to 15,000."""
    for name in datasets:
        data = load(folder, name)
        if len(data.X) > 16_000:
            data = data._replace(X=data.X[:15_000], y=data.y[:15_000])
        row(name, "log loss", "error", "seconds", "time / ours")
        theirs = CalibratedClassifierCV(SVC(), cv=5)
        _compare(data, {"skfalkon": FalkonClassifier(random_state=0), "calibrated SVC": theirs})


def _fit_a_million_columns():
    n_rows, n_columns, n_words = 200_000, 1_000_000, 50
    random = np.random.default_rng(0)
    # Half of the words are common, as in text, so that rows have columns in common.
    columns = random.integers(
        0, np.where(np.arange(n_words) % 2, n_columns, 2000), (n_rows, n_words)
    )
    starts = np.arange(0, columns.size + 1, n_words)
    X = sp.csr_array(
        (np.ones(columns.size, np.float32), columns.ravel(), starts), (n_rows, n_columns)
    )
    X.sum_duplicates()
    y = X @ random.standard_normal(n_columns)
    FalkonRegressor(n_centers=50, backend="numba", solver="cg").fit(X[:2000], y[:2000])
    return measured(FalkonRegressor(n_centers=2000, random_state=0).fit, X, y)[1:]


def sparse(folder, datasets):
    """CSR input against dense, and 200,000 rows of a million columns at M = 2000."""
    for name in datasets:
        data = load(folder, name, standardise=False)
        row(name, "error", "seconds")
        scores = []
        for label, container in (("dense", np.asarray), ("CSR", sp.csr_array)):
            model = FalkonClassifier(backend="numba", solver="cholesky", random_state=0)
            model.fit(container(data.X[:300]), data.y[:300])
            _, seconds = timed(model.fit, container(data.X), data.y)
            scores.append(model.decision_function(container(data.X_test)))
            row(f"  {label}", data.error(model), seconds)
        row("  largest difference in scores", float(np.abs(scores[0] - scores[1]).max()))
    seconds, megabytes = in_new_process(_fit_a_million_columns)
    row("a million columns (s, peak MB)", seconds, round(megabytes))
