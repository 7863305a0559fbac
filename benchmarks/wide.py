"""`AutoFalkon*` among columns of noise, and on a sparse matrix."""

from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.linear_model import LogisticRegressionCV

from .common import row, split, timed
from .tables import Table, auto_for, load

N_NOISE = 500


def noise(folder, datasets):
    """Error and seconds on a table, and with 500 columns of normal noise added."""
    row("", "error", "seconds", "with noise", "seconds", "error ratio")
    for name in datasets:
        clean, random, results = load(folder, name), np.random.default_rng(0), []
        X, X_test = (
            X.join(pd.DataFrame(random.normal(size=(len(X), N_NOISE)), X.index).add_prefix("noise"))
            for X in (clean.X, clean.X_test)
        )
        for table in (clean, clean._replace(X=X, X_test=X_test)):
            model, seconds = timed(auto_for(table).fit, table.X, table.y)
            results += [table.error(model), seconds]
        row(name, *results, results[2] / results[0])


def counts(folder, datasets):
    """Log loss and seconds on a sparse matrix of counts, beside a tuned logistic regression."""
    row("", "ours", "seconds", "logistic", "seconds")
    for name in datasets:
        with np.load(Path(folder) / f"{name}.npz") as archive:
            X, y = sp.csr_array(archive["X"], dtype=float), archive["y"]
        train, test = split(len(y))
        table, results = Table(X[train], y[train], X[test], y[test], True), []
        for model in (auto_for(table), LogisticRegressionCV(scoring="neg_log_loss", max_iter=1000)):
            seconds = timed(model.fit, table.X, table.y)[1]
            results += [table.error(model), seconds]
        row(name, *results)
