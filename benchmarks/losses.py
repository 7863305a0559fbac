"""The other losses than the squared one, and intervals, beside CatBoost."""

from importlib.metadata import version
from pathlib import Path

import numpy as np

from skfalkon._runtime.threads import thread_count

from .common import installed, timed
from .tables import cached, catboost_for, load


@cached
def _catboost(release: str, n_threads: int, folder: str, name: str, validation: int, loss: str):
    table = load(folder, name, validation)
    model, (X, X_test) = catboost_for(table)
    seconds = timed(model.set_params(loss_function=loss).fit, X, table.y)[1]
    return model.predict(X_test), seconds


def catboost(folder, name: str, loss: str, validation: int = 0):
    """Its predictions of the test rows under one of its losses, and the seconds of its fit."""
    if not installed("catboost"):
        return np.nan, np.nan
    folder = str(Path(folder).resolve())
    return _catboost(version("catboost"), thread_count(), folder, name, validation, loss)
