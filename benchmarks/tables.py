"""The table suite: `AutoFalkon*` on raw tables, beside CatBoost and scikit-learn's boosting."""

import os
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import joblib
import numpy as np
import pandas as pd
from sklearn.metrics import log_loss

import skfalkon
from skfalkon._runtime.threads import thread_count

from . import peers
from .common import installed, row, split, timed

REGRESSIONS = (
    "insurance airfoil ames wine_quality used_cars cpu_act pol elevators bike california "
    "king_county gss_wages kin40k protein"
)
SUITE = (
    f"{REGRESSIONS} credit_g hypothyroid hpc_jobs telco_churn heloc coupon letter amazon_access "
    "bank_marketing electricity adult"
)
# Errors within this share of each other are a tie.
TIE = 0.01
_CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "skfalkon-benchmarks"
cached = joblib.Memory(_CACHE, verbose=0).cache


class Table(NamedTuple):
    X: pd.DataFrame
    y: np.ndarray
    X_test: pd.DataFrame
    y_test: np.ndarray
    is_classification: bool

    def error(self, model) -> float:
        """The test RMSE in standardised units, or the log loss."""
        if self.is_classification:
            order = np.argsort(model.classes_)
            probabilities = model.predict_proba(self.X_test)[:, order]
            return float(log_loss(self.y_test, probabilities, labels=model.classes_[order]))
        return float(np.sqrt(np.mean((model.predict(self.X_test) - self.y_test) ** 2)))


def _read(folder: Path, name: str) -> tuple[pd.DataFrame, np.ndarray]:
    if (path := folder / "tables" / f"{name}.parquet").exists():
        X = pd.read_parquet(path)
    elif name == "adult":  # Its .npz is already encoded.
        X = pd.read_csv(folder / "adult.csv.gz", na_values="?")
    else:
        with np.load(folder / f"{name}.npz") as archive:
            return pd.DataFrame(archive["X"]).add_prefix("x"), archive["y"]
    y = X.pop(X.columns[-1])
    return X, y.to_numpy(float if pd.api.types.is_numeric_dtype(y) else str)


def load(folder, name: str, validation: int = 0, standardise: bool = True) -> Table:
    """A raw table. With a `validation` seed, training rows stand in for the test rows."""
    X, y = _read(Path(folder), name)
    train, test = split(len(y))
    if validation:
        shuffled = np.random.default_rng(validation).permutation(train)
        train, test = np.split(shuffled, [int(0.8 * len(train))])
    classes = y.dtype.kind != "f"
    y = y if classes or not standardise else (y - y[train].mean()) / y[train].std()
    return Table(X.iloc[train], y[train], X.iloc[test], y[test], classes)


def catboost_for(table: Table):
    import catboost

    text = list(table.X.select_dtypes(exclude="number"))
    kind = catboost.CatBoostClassifier if table.is_classification else catboost.CatBoostRegressor
    model = kind(
        cat_features=text, thread_count=thread_count(), verbose=0, allow_writing_files=False
    )
    return model, [
        X.astype(dict.fromkeys(text, object)).fillna(dict.fromkeys(text, "missing"))
        for X in (table.X, table.X_test)
    ]


def _trees(table: Table):
    frames = [table.X.copy(), table.X_test.copy()]
    for name in table.X.select_dtypes(exclude="number"):
        # It takes at most 255 levels, so the rarest become gaps.
        levels = table.X[name].astype(str).value_counts().index[:254]
        for X in frames:
            X[name] = X[name].astype(str).astype("category").cat.set_categories(levels)
    return peers.boosted_trees(table.is_classification), frames


@cached
def _peer(package: str, release: str, n_threads: int, folder: str, name: str, validation: int):
    """A peer's error and seconds, which are kept for each release and number of threads."""
    table = load(folder, name, validation)
    model, (X, X_test) = (catboost_for if package == "catboost" else _trees)(table)
    seconds = timed(model.fit, X, table.y)[1]
    return table._replace(X_test=X_test).error(model), seconds


def peer(package: str, folder, name: str, validation: int = 0) -> tuple[float, float]:
    if package == "catboost" and not installed(package):
        return np.nan, np.nan
    folder = str(Path(folder).resolve())
    return _peer(package, version(package), thread_count(), folder, name, validation)


def auto_for(table: Table):
    kind = "AutoFalkonClassifier" if table.is_classification else "AutoFalkonRegressor"
    return getattr(skfalkon, kind)(random_state=0)


def _summarise(label: str, errors: np.ndarray, seconds: np.ndarray) -> None:
    """`errors` and `seconds` have a column for ours and one for the peer."""
    ratios = errors[:, 0] / errors[:, 1]
    wins, losses = int(np.sum(ratios < 1 - TIE)), int(np.sum(ratios > 1 + TIE))
    mean = float(np.exp(np.log(ratios.clip(0.5, 2)).mean()))
    time = float(seconds[:, 0].sum() / seconds[:, 1].sum())
    row(label, wins, len(ratios) - wins - losses, losses, mean, float(ratios.max()), time)


def suite(folder, datasets):
    """Test RMSE or log loss, and seconds, with every learner's defaults."""
    row("", "ours", "seconds", "CatBoost", "seconds", "trees", "seconds", "ours/CatBoost")
    results = []
    for name in datasets:
        table = load(folder, name)
        model, seconds = timed(auto_for(table).fit, table.X, table.y)
        theirs = [peer(package, folder, name) for package in ("catboost", "scikit-learn")]
        results.append([(table.error(model), seconds), *theirs])
        row(name, *np.ravel(results[-1]).tolist(), results[-1][0][0] / theirs[0][0])
    errors, seconds = np.moveaxis(results, 2, 0)
    row("against", "wins", "ties", "losses", "mean ratio", "worst", "time ratio")
    for column, label in ((1, "CatBoost"), (2, "trees")):
        if not np.isnan(errors[:, column]).any():
            _summarise(label, errors[:, [0, column]], seconds[:, [0, column]])
