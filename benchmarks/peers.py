"""Other libraries behind `fit` and `predict`, with this package's meaning of gamma and alpha."""

import itertools

import numpy as np
import torch
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import LabelBinarizer


def boosted_trees(is_classification: bool):
    kind = HistGradientBoostingClassifier if is_classification else HistGradientBoostingRegressor
    return kind(
        max_iter=2000, learning_rate=0.05, early_stopping=True, n_iter_no_change=30, random_state=0
    )


def nystroem_ridge(is_classification: bool, gamma: float, alpha: float, n_centers: int):
    ridge = (RidgeClassifier if is_classification else Ridge)(alpha)
    return make_pipeline(Nystroem(gamma=gamma, n_components=n_centers, random_state=0), ridge)


def falkon_kernel(kernel: str, gamma: float):
    """The Falkon library's kernel and its options, on the CPU."""
    import falkon

    options = falkon.FalkonOptions(use_cpu=True, keops_active="no")
    sigma = (2 * gamma) ** -0.5
    if kernel == "rbf":
        return falkon.kernels.GaussianKernel(sigma, opt=options), options
    return falkon.kernels.MaternKernel(sigma, nu=1.5, opt=options), options


class FalkonLibrary:
    """The Falkon library in float32, with its default 20 iterations."""

    def __init__(
        self, is_classification: bool, kernel: str, gamma: float, alpha: float, n_centers: int
    ):
        self.labels = LabelBinarizer(neg_label=-1) if is_classification else None
        self.kernel, self.gamma, self.alpha, self.n_centers = kernel, gamma, alpha, n_centers

    def fit(self, X, y):
        import falkon

        targets = y[:, None] if self.labels is None else self.labels.fit_transform(y)
        kernel, options = falkon_kernel(self.kernel, self.gamma)
        n_centers = min(self.n_centers, len(X))
        self.model = falkon.Falkon(kernel, self.alpha / len(X), n_centers, seed=0, options=options)
        self.model.fit(torch.from_numpy(X), torch.from_numpy(targets.astype(np.float32)))
        return self

    def predict(self, X):
        scores = self.model.predict(torch.from_numpy(X)).numpy()
        return scores[:, 0] if self.labels is None else self.labels.inverse_transform(scores)


class FalkonGridSearch:
    """Four widths, three penalties and three folds at M = 2000, then a refit at M = 4000."""

    def fit(self, X, y):
        def fitted(rows, sigma, penalty, n_centers):
            model = FalkonLibrary(False, "rbf", 1 / (2 * sigma**2), penalty * len(rows), n_centers)
            return model.fit(X[rows], y[rows])

        def loss(point):
            folds = KFold(3).split(X)
            return sum(
                np.mean((fitted(a, *point, 2000).predict(X[b]) - y[b]) ** 2) for a, b in folds
            )

        sigmas = np.sqrt(X.shape[1]) * np.array([0.25, 0.5, 1, 2])
        best = min(itertools.product(sigmas.tolist(), (1e-7, 1e-5, 1e-3)), key=loss)
        self.predict = fitted(np.arange(len(X)), *best, 4000).predict
        return self
