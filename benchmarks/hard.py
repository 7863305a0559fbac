"""The hard suite: raw tables with time, text or many columns, beside the better of two boosters.

The folder `hard` has a Parquet file for each table, whose last column is the target, and an
`index.json` that gives each one's kind, task and text columns. The first four fifths train.
"""

import json
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd

from skfalkon._runtime.threads import thread_count

from .common import installed, row, timed
from .tables import Table, auto_for, cached, catboost_for

FORECASTS = "vic_demand chicago_ridership walmart_sales metro_traffic"
IN_TIME = f"{FORECASTS} rain_australia"
# The last two have a date that is an ordinary column.
DATED = f"{IN_TIME} airbnb_nyc employee_salaries"
SUITE = (
    f"{IN_TIME} wine_reviews airbnb_nyc employee_salaries grant_applications melting_point "
    "soil_spectra titanic eucalyptus belgian_claim_counts car_claim_amounts mammography"
)
_DATE_PARTS = "month", "day", "dayofweek", "hour", "dayofyear"


def _entry(folder, name: str) -> dict:
    return json.loads((Path(folder) / "hard" / "index.json").read_text())[name]


def load(folder, name: str, split: str = "test") -> Table:
    """The splits "earlier" and "shuffled" test on the last or a random fifth of training rows."""
    X = pd.read_parquet(Path(folder) / "hard" / f"{name}.parquet")
    classes = _entry(folder, name)["task"] == "classification"
    y, rows = X.pop(X.columns[-1]).to_numpy(str if classes else float), np.arange(len(X))
    if split != "test":
        rows = rows[: int(0.8 * len(rows))]
    if split == "shuffled":
        rows = np.random.default_rng(0).permutation(rows)
    train, test = np.split(rows, [int(0.8 * len(rows))])
    y = y if classes else (y - y[train].mean()) / y[train].std()
    return Table(X.iloc[train], y[train], X.iloc[test], y[test], classes)


def _for_trees(table: Table, texts: list[str]) -> Table:
    """What a practised user gives trees: a date's time and parts, and 30 numbers for a text."""
    frames = [table.X.copy(), table.X_test.copy()]
    for name in table.X.select_dtypes("datetime"):
        for X in frames:
            X[[f"{name}_{part}" for part in _DATE_PARTS]] = np.column_stack(
                [getattr(X[name].dt, part) for part in _DATE_PARTS]
            )
            X[name] = (X[name] - pd.Timestamp(0)).dt.total_seconds()
    for name in texts:
        from skrub import StringEncoder

        encoder = StringEncoder(n_components=30, random_state=0).fit(frames[0][name])
        frames = [X.drop(columns=name).join(encoder.transform(X[name])) for X in frames]
    return table._replace(X=frames[0], X_test=frames[1])


def _catboost(table: Table) -> float:
    model, (X, X_test) = catboost_for(table)
    return table._replace(X_test=X_test).error(model.fit(X, table.y))


def stopped_early(X, y, X_test, classes: bool, weights=None, **params):
    """LightGBM, and the test rows as it takes them.

    It stops early on the last 15% of the rows, and is then fitted again on all.
    """
    import lightgbm

    levels = X.select_dtypes(exclude=["number", "bool"]).astype("category").dtypes.to_dict()
    X, X_test = (each.astype(levels).rename(columns=hash) for each in (X, X_test))
    kind = lightgbm.LGBMClassifier if classes else lightgbm.LGBMRegressor
    model = kind(learning_rate=0.05, n_estimators=2000, n_jobs=thread_count(), verbose=-1, **params)
    cut, stop = int(0.85 * len(X)), lightgbm.early_stopping(50, verbose=False)
    weights = np.ones(len(y)) if weights is None else weights
    held = {"eval_set": [(X[cut:], y[cut:])], "eval_sample_weight": [weights[cut:]]}
    model.fit(X[:cut], y[:cut], weights[:cut], callbacks=[stop], **held)
    return model.set_params(n_estimators=model.best_iteration_).fit(X, y, weights), X_test


def _lightgbm(table: Table) -> float:
    model, X_test = stopped_early(table.X, table.y, table.X_test, table.is_classification)
    return table._replace(X_test=X_test).error(model)


@cached
def _peer(package: str, release: str, n_threads: int, folder: str, name: str, split: str):
    """A peer's error and seconds, which are kept for each release and number of threads."""
    table = _for_trees(load(folder, name, split), _entry(folder, name)["text"])
    return timed(_catboost if package == "catboost" else _lightgbm, table)


def peer(package: str, folder, name: str, split: str = "test") -> tuple[float, float]:
    if not installed(package) or (_entry(folder, name)["text"] and not installed("skrub")):
        return np.nan, np.nan
    folder = str(Path(folder).resolve())
    return _peer(package, version(package), thread_count(), folder, name, split)


def _covered(model, table: Table) -> float:
    if table.is_classification:
        return np.nan
    low, high = model.predict_interval(table.X_test, 0.9).T
    return float(np.mean((low <= table.y_test) & (table.y_test <= high)))


def suite(folder, datasets):
    """Test RMSE or log loss, seconds, and the share of targets within the 90% intervals."""
    row("", "ours", "seconds", "CatBoost", "seconds", "LightGBM", "seconds", "ratio", "covered")
    ratios: dict[str, list[float]] = {}
    for name in datasets:
        table = load(folder, name)
        model, seconds = timed(auto_for(table).fit, table.X, table.y)
        error, theirs = (
            table.error(model),
            [peer(p, folder, name) for p in ("catboost", "lightgbm")],
        )
        ratio = error / float(np.fmin(theirs[0][0], theirs[1][0]))
        ratios.setdefault(_entry(folder, name)["kind"], []).append(ratio)
        row(name, error, seconds, *theirs[0], *theirs[1], ratio, _covered(model, table))
    row("kind", "mean ratio", "worst")
    for kind, own in ratios.items():
        row(kind, float(np.exp(np.log(np.clip(own, 0.5, 2)).mean())), max(own))


def time(folder, datasets):
    """Error and seconds with the later blend and without it, on the future and among the dates."""
    row("", "with", "seconds", "without", "seconds", "error ratio", "time ratio")
    shuffled = [(name, "shuffled") for name in datasets if name in FORECASTS.split()]
    for name, split in [*((name, "test") for name in datasets), *shuffled]:
        table, results = load(folder, name, split), []
        for time_feature in ("auto", None):
            model = auto_for(table).set_params(time_feature=time_feature)
            seconds = timed(model.fit, table.X, table.y)[1]
            results += [table.error(model), seconds]
        row(f"{name}, {split}", *results, results[0] / results[2], results[1] / results[3])
