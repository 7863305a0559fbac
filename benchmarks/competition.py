"""The work around a fit: stacking, refitting, aiming at a metric, and insurance claims."""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import metrics
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.linear_model import TweedieRegressor
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from skfalkon import AutoFalkonClassifier, AutoFalkonRegressor

from .common import installed, row, timed
from .hard import stopped_early
from .tables import auto_for, load

STACKED = "insurance airfoil used_cars credit_g hpc_jobs telco_churn pol elevators"
BINARY = "credit_g telco_churn heloc bank_marketing adult"
# For each table of claims, its column of exposure and the power of its deviance.
CLAIMS = {"car_claim_amounts": ("Exposure", 1.5), "belgian_claim_counts": ("exposure", 1.0)}


def stacking(folder, datasets):
    """The error and seconds of oof_predictions_ and of cross_val_predict, on the same folds."""
    row("", "out of fold", "seconds", "cross_val", "seconds", "ratio")
    for name in datasets:
        table, cv = load(folder, name), KFold(5, shuffle=True, random_state=0)
        model, seconds = timed(auto_for(table).set_params(cv=cv).fit, table.X, table.y)
        method = "predict_proba" if table.is_classification else "predict"
        nested, slow = timed(
            cross_val_predict, auto_for(table), table.X, table.y, cv=cv, method=method
        )
        error = metrics.log_loss if table.is_classification else metrics.root_mean_squared_error
        ours, theirs = error(table.y, model.oof_predictions_), error(table.y, nested)
        row(name, ours, seconds, theirs, slow, ours / theirs)


def refit(folder, datasets):
    """Test error and seconds of a fit, and of one with the tuning of a fit on half the rows."""
    row("", "fit", "seconds", "same rows", "time ratio", "from half", "time ratio")
    for name in datasets:
        table = load(folder, name)
        model, seconds = timed(auto_for(table).fit, table.X, table.y)
        cells, half = [table.error(model), seconds], len(table.y) // 2
        for tuned in model, auto_for(table).fit(table.X[:half], table.y[:half]):
            again = auto_for(table).set_params(tuning=tuned.tuning_)
            own = timed(again.fit, table.X, table.y)[1]
            cells += [table.error(again), own / seconds]
        row(name, *cells)


def _claims(folder, name):
    """The training and test rows, with their targets in the claims' own units."""
    X = pd.read_parquet(Path(folder) / "hard" / f"{name}.parquet")
    y, cut = X.pop(X.columns[-1]).to_numpy(float), int(0.8 * len(X))
    return X[:cut], y[:cut], X[cut:], y[cut:]


def rmsle(folder, datasets):
    """Test RMSLE of scoring= alone, of a logarithm taken by hand, and of the squared error."""
    row("", "scoring=", "by hand", "ratio", "squared")
    for name in datasets:
        if name in CLAIMS:
            X, y, X_test, y_test = _claims(folder, name)
        else:  # These tables hold the logarithms of their prices.
            X, y, X_test, y_test, _ = load(folder, name, standardise=False)
            y, y_test = np.exp(y), np.exp(y_test)
        plain = AutoFalkonRegressor(random_state=0)
        aimed = AutoFalkonRegressor(scoring="neg_root_mean_squared_log_error", random_state=0)
        predictions = (
            aimed.fit(X, y).predict(X_test),
            np.expm1(plain.fit(X, np.log1p(y)).predict(X_test)).clip(0),
            plain.fit(X, y).predict(X_test).clip(0),
        )
        ours, by_hand, squared = (
            metrics.root_mean_squared_log_error(y_test, p) for p in predictions
        )
        row(name, ours, by_hand, ours / by_hand, squared)


def _best_cut(y: np.ndarray, probabilities: np.ndarray) -> float:
    precision, recall, cuts = metrics.precision_recall_curve(y, probabilities)
    return float(cuts[np.argmax((precision * recall / (precision + recall + 1e-300))[:-1])])


def f1(folder, datasets):
    """The rarer class's test F1: at threshold_, at 0.5, and at the best cut of other rows."""
    row("", "threshold_", "F1", "at 0.5", "held-out cut", "test rows' cut")
    for name in datasets:
        table = load(folder, name)
        labels, counts = np.unique(table.y, return_counts=True)
        y, y_test = (each == labels[counts.argmin()] for each in (table.y, table.y_test))
        model = AutoFalkonClassifier(scoring="f1", random_state=0).fit(table.X, y)
        new, held = model.predict_proba(table.X_test)[:, 1], model.oof_predictions_[:, 1]
        tested = ~np.isnan(held)
        cuts = model.threshold_, 0.5, _best_cut(y[tested], held[tested]), _best_cut(y_test, new)
        row(name, cuts[0], *(metrics.f1_score(y_test, new >= cut) for cut in cuts))


def _linear(X, rates, exposure, power):
    """A generalised linear model of levels and standardised numbers, with a tuned penalty."""
    numbers = StandardScaler(), make_column_selector(dtype_include="number")
    encoder = make_column_transformer(numbers, remainder=OneHotEncoder(), sparse_threshold=0)
    model = TweedieRegressor(power=power, solver="newton-cholesky")
    search = GridSearchCV(model, {"alpha": np.geomspace(1e-5, 10, 7)}, cv=3)
    return make_pipeline(encoder, search).fit(X, rates, gridsearchcv__sample_weight=exposure)


def claims(folder, datasets):
    """The test deviance of claims for a unit of exposure, weighted by the exposure, and seconds."""
    row("", "ours", "seconds", "LightGBM", "linear", "constant")
    for name in datasets:
        (X, y, X_test, y_test), (column, power) = _claims(folder, name), CLAIMS[name]
        (exposure, X), (tested, X_test) = (
            (each[column].to_numpy(), each.drop(columns=column)) for each in (X, X_test)
        )
        rates, boosted = y / exposure, np.nan
        model = AutoFalkonRegressor("poisson" if power == 1 else "tweedie", random_state=0)
        seconds = timed(model.fit, X, rates, exposure)[1]

        def deviance(predicted, truth=y_test / tested, weights=tested, power=power):
            return metrics.mean_tweedie_deviance(
                truth, predicted, sample_weight=weights, power=power
            )

        if installed("lightgbm"):
            trees, rows = stopped_early(X, rates, X_test, False, exposure, objective=model.loss)
            boosted = deviance(trees.predict(rows))
        linear = deviance(_linear(X, rates, exposure, power).predict(X_test))
        constant = deviance(np.full(len(y_test), y.sum() / exposure.sum()))
        row(name, deviance(model.predict(X_test)), seconds, boosted, linear, constant)
