"""The other losses than the squared one, and intervals, beside CatBoost."""

from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np

from skfalkon import AutoFalkonRegressor, FalkonRegressor
from skfalkon._losses import REGRESSION_LOSSES
from skfalkon._runtime.threads import thread_count

from .common import fastest, installed, row, timed
from .common import load as load_arrays
from .tables import Table, cached, catboost_for, load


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


def _auto(table: Table, loss: str):
    """The fitted model, and the seconds of its fit."""
    return timed(AutoFalkonRegressor(loss, random_state=0).fit, table.X, table.y)


def _mae(table: Table, predictions) -> float:
    return float(np.abs(predictions - table.y_test).mean())


def absolute(folder, datasets):
    """Test MAE and seconds, of AutoFalkonRegressor and CatBoost under their absolute losses."""
    row("", "ours", "seconds", "CatBoost", "seconds", "ours/CatBoost")
    results = []
    for name in datasets:
        table = load(folder, name)
        model, seconds = _auto(table, "absolute_error")
        theirs, their_seconds = catboost(folder, name, "MAE")
        errors = _mae(table, model.predict(table.X_test)), _mae(table, theirs)
        results.append([errors[0], seconds, errors[1], their_seconds, errors[0] / errors[1]])
        row(name, *results[-1])
    row("mean", *np.mean(results, axis=0).tolist())


def spoiled(folder, datasets):
    """Test MAE when 2% of the training targets are multiplied by 100, over that of a clean fit."""
    row("", "clean", "spoiled", "ratio")
    for name in datasets:
        table = load(folder, name, standardise=False)
        factors = np.where(np.random.default_rng(0).random(len(table.y)) < 0.02, 100, 1)
        for loss in ("squared_error", "absolute_error", "huber"):
            models = (_auto(table._replace(y=y), loss)[0] for y in (table.y, factors * table.y))
            clean, dirty = (_mae(table, model.predict(table.X_test)) for model in models)
            row(f"{name}, {loss}", clean, dirty, dirty / clean)


def _covered_and_score(y: np.ndarray, lower, upper) -> tuple[float, float]:
    """Of 90% intervals. The score is the width, and 20 times any miss (Gneiting, Raftery 2007)."""
    misses = np.maximum(lower - y, 0) + np.maximum(y - upper, 0)
    return float(1 - np.sign(misses).mean()), float(np.mean(upper - lower + 20 * misses))


def intervals(folder, datasets):
    """The coverage and interval score of 90% intervals, beside two quantile models of CatBoost."""
    row("", "test rows", "covered", "score", "CatBoost's", "score", "ours/CatBoost")
    results = []
    for name in datasets:
        table = load(folder, name)
        bounds = _auto(table, "squared_error")[0].predict_interval(table.X_test)
        ends = [catboost(folder, name, f"Quantile:alpha={level}")[0] for level in (0.05, 0.95)]
        ours = _covered_and_score(table.y_test, *bounds.T)
        theirs = _covered_and_score(table.y_test, *np.sort(ends, axis=0))
        results.append([*ours, *theirs, ours[1] / theirs[1]])
        row(name, len(bounds), *results[-1])
    row("mean", "", *np.mean(results, axis=0).tolist())


def speed(folder, datasets):
    """Seconds of a fit on 32,000 rows and 4000 centres under each loss; the least of three."""
    row("", "iterations", "seconds", "over squared")
    for name in datasets:
        X, y = (part[:32_000] for part in load_arrays(folder, name)[:2])
        counts = np.random.default_rng(0).poisson(np.exp(y.clip(max=4)))
        seconds = {}
        for loss in REGRESSION_LOSSES:
            quantile = 0.9 if loss == "quantile" else 0.5
            model = FalkonRegressor(n_centers=4000, loss=loss, quantile=quantile, random_state=0)
            target = {"poisson": counts, "tweedie": counts, "gamma": counts + 0.5}.get(loss, y)
            seconds[loss] = fastest(partial(model.fit, X, target), 3)
            ratio = seconds[loss] / seconds["squared_error"]
            row(f"{name}, {loss}", model.n_iter_, seconds[loss], ratio)
