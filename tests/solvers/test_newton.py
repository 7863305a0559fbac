import numpy as np
import pytest
from sklearn.datasets import make_classification, make_multilabel_classification
from sklearn.exceptions import ConvergenceWarning
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier

from skfalkon import FalkonClassifier
from tests.reference import assert_close


def classes(n_classes):
    return make_classification(400, 6, n_informative=4, n_classes=n_classes, random_state=0)


@pytest.mark.parametrize("backend", ["torch", "numba"])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("alpha", [1e-3, 1.0])
@pytest.mark.parametrize("n_classes", [2, 4])
def test_equals_nystroem_and_logistic_regression(n_classes, alpha, fit_intercept, backend):
    X, y = classes(n_classes)
    X[300:] = X[:100]  # Equal rows with different labels.
    weights = np.random.default_rng(0).uniform(0.5, 2, 400)
    shared = {"fit_intercept": fit_intercept, "class_weight": {0: 3.0}, "tol": 1e-12}
    nystroem = Nystroem(gamma=0.1, n_components=40, random_state=0).fit(X)
    reference = LogisticRegression(C=1 / alpha, solver="newton-cg", **shared)
    reference.fit(nystroem.transform(X), y, weights)
    model = FalkonClassifier(alpha, kernel="rbf", gamma=0.1, centers=nystroem.components_, **shared)
    model.set_params(loss="log_loss", backend=backend, random_state=0).fit(X, y, weights)
    assert_close(model.predict_proba(X), reference.predict_proba(nystroem.transform(X)), 1e-5)


def test_multilabel_is_one_logistic_regression_for_each_label():
    X, Y = make_multilabel_classification(200, 8, n_classes=3, random_state=0)
    nystroem = Nystroem(gamma=0.01, n_components=30, random_state=0).fit(X)
    reference = OneVsRestClassifier(LogisticRegression(C=10, solver="newton-cg", tol=1e-12))
    model = FalkonClassifier(
        kernel="rbf", gamma=0.01, centers=nystroem.components_, loss="log_loss", tol=1e-12
    )
    expected = reference.fit(nystroem.transform(X), Y).predict_proba(nystroem.transform(X))
    assert_close(model.fit(X, Y).predict_proba(X), expected, 1e-5)


def test_running_out_of_newton_steps_warns():
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        FalkonClassifier(1e-4, loss="log_loss", max_iter=1).fit(*classes(2))
