"""The manual's examples run, and its conversions from other tools hold."""

import doctest
import re
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, Matern
from sklearn.kernel_approximation import Nystroem
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler
from sklearn.svm import SVC

import skfalkon
from skfalkon import FalkonClassifier, FalkonRegressor, GradientKernelSearchCV
from tests.reference import assert_close, curve

ROOT = Path(__file__).parents[1]
PAGES = [page for page in sorted(ROOT.glob("doc/*.rst")) if ">>> " in page.read_text("utf-8")]
SNIPPETS = runpy.run_path(str(ROOT / "tools" / "run_snippets.py"))

X, y = curve(120)
NEW, CENTERS = curve(40, seed=1)[0], X[:15]
LABELS = np.digitize(y, [-0.5, 0.5])


@pytest.mark.usefixtures("brief")
def test_the_readme_runs():
    SNIPPETS["run"](ROOT / "README.md")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_page_prints_what_it_shows(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    result = doctest.testfile(str(page), False, optionflags=flags, encoding="utf-8", verbose=False)
    assert result.failed == 0


def test_the_api_page_lists_every_public_name():
    listed = re.findall(r"^   (\w+)$", (ROOT / "doc" / "api.rst").read_text("utf-8"), re.MULTILINE)
    assert sorted(listed) == sorted(skfalkon.__all__)


def test_the_notebook_goes_from_csv_files_to_a_submission(tmp_path, monkeypatch):
    """On fewer rows and steps than `make notebook` runs it with."""
    pd = pytest.importorskip("pandas")
    matplotlib = pytest.importorskip("matplotlib")
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    code = "\n".join(SNIPPETS["snippets"](ROOT / "examples" / "csv_to_submission.ipynb"))
    smaller = {
        "4000": "200",
        "3000": "150",
        "KFold(5": "KFold(2",
        "(cv=folds, s": "(max_time=1, cv=folds, s",
    }
    for old, new in smaller.items():
        assert old in code
        code = code.replace(old, new)
    exec(code, {})
    matplotlib.pyplot.close("all")
    submission = pd.read_csv("submission.csv")
    assert submission["id"].equals(pd.read_csv("synthetic_input/test.csv")["id"])
    assert np.isfinite(submission["minutes"]).all()


def assert_same_predictions(old, new, tol=1e-7):
    assert_close(new.fit(X, y).predict(NEW), old.fit(X, y).predict(NEW), tol)


@pytest.mark.parametrize("gamma", [None, 0.7])
@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "poly", "linear"])
def test_from_kernel_ridge(kernel, gamma):
    params = {"alpha": 0.3, "kernel": kernel, "gamma": gamma, "degree": 2, "coef0": 0.5}
    assert_same_predictions(KernelRidge(**params), FalkonRegressor(**params, fit_intercept=False))


def test_from_the_cosine_kernel():
    linear = FalkonRegressor(1.0, kernel="linear", fit_intercept=False)
    assert_same_predictions(KernelRidge(kernel="cosine"), make_pipeline(Normalizer(), linear))


@pytest.mark.parametrize(
    ("head", "new", "target", "method"),
    [
        (Ridge(0.3), FalkonRegressor(0.3), y, "predict"),
        (RidgeClassifier(0.3), FalkonClassifier(0.3), LABELS, "decision_function"),
        *(
            (
                LogisticRegression(C=4, tol=1e-10, max_iter=1000),
                FalkonClassifier(1 / 4, loss="log_loss", tol=1e-12),
                target,
                "predict_proba",
            )
            for target in (y > 0, LABELS)
        ),
    ],
    ids=["ridge", "ridge classifier", "logistic", "multinomial"],
)
def test_from_nystroem(head, new, target, method):
    old = make_pipeline(Nystroem(gamma=0.4, n_components=15, random_state=0), head).fit(X, target)
    new.set_params(kernel="rbf", gamma=0.4, centers=old[0].components_).fit(X, target)
    assert_close(getattr(new, method)(NEW), getattr(old, method)(NEW), 1e-5)


@pytest.mark.parametrize("length_scale", [1.3, np.array([0.7, 3.0, 1.5])], ids=["number", "vector"])
@pytest.mark.parametrize("nu", [0.5, 1.5, 2.5, None])
def test_from_a_gaussian_process(nu, length_scale):
    kernel = Matern(length_scale, nu=nu) if nu else RBF(length_scale)
    params = {"nu": nu} if nu else {"kernel": "rbf"}
    assert_same_predictions(
        GaussianProcessRegressor(kernel, alpha=0.2, optimizer=None),
        FalkonRegressor(0.2, gamma=1 / (2 * length_scale**2), fit_intercept=False, **params),
    )


@pytest.mark.parametrize("gamma", ["scale", "auto", 0.7])
def test_gamma_from_svc(gamma):
    rows = StandardScaler(with_std=False).fit_transform(X * [1, 2, 3])
    old = SVC(gamma=gamma).fit(rows, y > 0)
    new = FalkonClassifier(kernel="rbf", gamma=gamma).fit(rows, y > 0)
    scores = rbf_kernel(NEW, old.support_vectors_, new.gamma_) @ old.dual_coef_[0] + old.intercept_
    assert_close(scores, old.decision_function(NEW), 1e-9)


def test_from_grid_search():
    model, grid = FalkonClassifier(random_state=0), {"nu": [0.5, 2.5]}
    old = GridSearchCV(model, grid).fit(X, LABELS).cv_results_
    search = GradientKernelSearchCV(model, grid, learn="alpha", max_iter=1, cv=5, random_state=0)
    new = search.fit(X, LABELS).cv_results_
    untuned = np.asarray(new["gamma_shape"]) == "untuned"
    for key in [f"split{split}_test_score" for split in range(5)]:
        assert_close(new[key][untuned], old[key], 1e-12)


def _distance(A, B, sigma):
    return cdist(A / sigma, B / sigma)


def _matern(A, B, sigma, nu):
    t = np.sqrt(2 * nu) * _distance(A, B, sigma)
    return (1 + t + (nu == 2.5) * t**2 / 3) * np.exp(-t)


# The Falkon library's kernels, by their formulas.
FORMULAS = {
    "GaussianKernel": lambda A, B, sigma: np.exp(-(_distance(A, B, sigma) ** 2) / 2),
    "LaplacianKernel": lambda A, B, sigma: np.exp(-_distance(A, B, sigma)),
    "MaternKernel": _matern,
    "PolynomialKernel": lambda A, B, beta, gamma, degree: (gamma * A @ B.T + beta) ** degree,
    "LinearKernel": lambda A, B: A @ B.T,
}
SIGMAS = np.array([0.8, 2.0, 1.3])
PENALTY = 1e-2
from_falkon = pytest.mark.parametrize(
    ("name", "theirs", "ours"),
    [
        ("GaussianKernel", {"sigma": 1.2}, {"kernel": "rbf", "gamma": 1 / (2 * 1.2**2)}),
        ("GaussianKernel", {"sigma": SIGMAS}, {"kernel": "rbf", "gamma": 1 / (2 * SIGMAS**2)}),
        ("LaplacianKernel", {"sigma": 1.2}, {"nu": 0.5, "gamma": 1 / (2 * 1.2**2)}),
        ("MaternKernel", {"sigma": 1.2, "nu": 1.5}, {"nu": 1.5, "gamma": 1 / (2 * 1.2**2)}),
        ("MaternKernel", {"sigma": 1.2, "nu": 2.5}, {"nu": 2.5, "gamma": 1 / (2 * 1.2**2)}),
        (
            "PolynomialKernel",
            {"beta": 0.5, "gamma": 0.3, "degree": 3},
            {"kernel": "poly", "coef0": 0.5, "gamma": 0.3, "degree": 3},
        ),
        ("LinearKernel", {}, {"kernel": "linear"}),
    ],
)


def converted(ours):
    model = FalkonRegressor(PENALTY * len(X), centers=CENTERS, fit_intercept=False, **ours)
    return model.fit(X, y).predict(NEW)


@from_falkon
def test_from_falkon_by_formula(name, theirs, ours):
    on_rows, on_centers, on_new = (FORMULAS[name](A, CENTERS, **theirs) for A in (X, CENTERS, NEW))
    system = on_rows.T @ on_rows / len(X) + PENALTY * on_centers
    coef = np.linalg.lstsq(system, on_rows.T @ y / len(X), rcond=1e-13)[0]
    assert_close(converted(ours), on_new @ coef, 1e-6)


@from_falkon
def test_from_falkon_itself(name, theirs, ours):
    falkon = pytest.importorskip("falkon")
    options = falkon.FalkonOptions(use_cpu=True, keops_active="no", cg_tolerance=1e-12)
    arguments = {key: torch.tensor(v) if np.ndim(v) else v for key, v in theirs.items()}
    rows, targets, centers, new = map(torch.tensor, (X, y[:, None], CENTERS, NEW))
    model = falkon.Falkon(
        getattr(falkon.kernels, name)(**arguments, opt=options),
        PENALTY,
        len(CENTERS),
        falkon.center_selection.FixedSelector(centers, targets[: len(CENTERS)]),
        maxiter=100,
        options=options,
    )
    model.fit(rows, targets)
    assert_close(converted(ours), model.predict(new)[:, 0], 1e-5)
