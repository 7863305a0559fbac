"""Other libraries behind `fit` and `predict`, with this package's meaning of gamma and alpha."""

import contextlib
import io
import itertools

import numpy as np
import psutil
import torch
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import LabelBinarizer

# The grid searches' sigmas over √d, and their penalties for each row.
_WIDTHS, _PENALTIES = np.array([0.25, 0.5, 1, 2]), (1e-7, 1e-5, 1e-3)


def boosted_trees(is_classification: bool):
    kind = HistGradientBoostingClassifier if is_classification else HistGradientBoostingRegressor
    return kind(
        max_iter=2000, learning_rate=0.05, early_stopping=True, n_iter_no_change=30, random_state=0
    )


def nystroem_ridge(is_classification: bool, gamma: float, alpha: float, n_centers: int):
    ridge = (RidgeClassifier if is_classification else Ridge)(alpha)
    return make_pipeline(Nystroem(gamma=gamma, n_components=n_centers, random_state=0), ridge)


def falkon_kernel(kernel: str, gamma: float, device: str = "cpu"):
    """The Falkon library's kernel and its options. On a CPU it is faster without KeOps."""
    import falkon

    on_cpu = device == "cpu"
    options = falkon.FalkonOptions(use_cpu=on_cpu, keops_active="no" if on_cpu else "auto")
    sigma = (2 * gamma) ** -0.5
    if kernel == "rbf":
        return falkon.kernels.GaussianKernel(sigma, opt=options), options
    return falkon.kernels.MaternKernel(sigma, nu=1.5, opt=options), options


class FalkonLibrary:
    """The Falkon library in float32, with its default 20 iterations.

    `centers` is how many to draw, or the centres themselves.
    """

    def __init__(self, is_classification, kernel, gamma, alpha, centers, device="cpu"):
        self.device = device
        self.labels = LabelBinarizer(neg_label=-1) if is_classification else None
        self.kernel, self.gamma, self.alpha, self.centers = kernel, gamma, alpha, centers

    def fit(self, X, y):
        import falkon

        targets = y[:, None] if self.labels is None else self.labels.fit_transform(y)
        kernel, options = falkon_kernel(self.kernel, self.gamma, self.device)
        if isinstance(self.centers, int):
            choice = min(self.centers, len(X)), "uniform"
        else:
            given = torch.from_numpy(self.centers.astype(np.float32))
            choice = len(given), falkon.center_selection.FixedSelector(given)
        self.model = falkon.Falkon(kernel, self.alpha / len(X), *choice, seed=0, options=options)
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

        sigmas = np.sqrt(X.shape[1]) * _WIDTHS
        best = min(itertools.product(sigmas.tolist(), _PENALTIES), key=loss)
        self.predict = fitted(np.arange(len(X)), *best, 4000).predict
        return self


def nystroem_grid_search(n_rows: int, n_features: int):
    """The same grid in `GridSearchCV` around Nystroem + Ridge, all at M = 1000."""
    grid = {
        "nystroem__gamma": 1 / (2 * n_features * _WIDTHS**2),
        "ridge__alpha": [n_rows * penalty for penalty in _PENALTIES],
    }
    return GridSearchCV(nystroem_ridge(False, 1.0, 1.0, 1000), grid, cv=3)


class SparseGP:
    """GPyTorch's SGPR: a Matérn 3/2 width for each column, 500 learned points, 60 Adam steps."""

    def fit(self, X, y):
        import gpytorch as gp

        X, y = torch.from_numpy(X), torch.from_numpy(y).float()

        class Model(gp.models.ExactGP):
            def __init__(self):
                super().__init__(X, y, gp.likelihoods.GaussianLikelihood())
                base = gp.kernels.ScaleKernel(gp.kernels.MaternKernel(1.5, ard_num_dims=X.shape[1]))
                base.base_kernel.lengthscale = X.shape[1] ** 0.5
                self.mean = gp.means.ConstantMean()
                self.kernel = gp.kernels.InducingPointKernel(base, X[:500].clone(), self.likelihood)

            def forward(self, rows):
                return gp.distributions.MultivariateNormal(self.mean(rows), self.kernel(rows))

        self.model = model = Model()
        evidence = gp.mlls.ExactMarginalLogLikelihood(model.likelihood, model)
        optimizer = torch.optim.Adam(model.parameters(), 0.1)
        for _ in range(60):
            optimizer.zero_grad()
            (-evidence(model(X), y)).backward()
            optimizer.step()
        return self

    @torch.no_grad()
    def predict(self, X):
        return self.model.eval()(torch.from_numpy(X)).mean.numpy()


class ExactGP:
    """GPyTorch's exact posterior mean under our Matérn 3/2 kernel, with nothing to learn.

    "cg" is its default way to solve, in float32. "cholesky" needs float64 at a small alpha.
    """

    def __init__(self, gamma, alpha, solver):
        eigenvalues, vectors = np.linalg.eigh(gamma if np.ndim(gamma) == 2 else np.diag(gamma))
        self.root, self.alpha = vectors * np.sqrt(2 * eigenvalues.clip(0)), alpha
        self.iterates = solver == "cg"
        self.dtype = torch.float32 if self.iterates else torch.float64

    def fits_in_memory(self, n_rows):
        n_copies = 3 if self.iterates else 8
        return n_copies * self.dtype.itemsize * n_rows**2 < psutil.virtual_memory().available

    def _points(self, X):
        return torch.from_numpy(X @ self.root).to(self.dtype)

    def fit(self, X, y):
        import gpytorch as gp

        class Model(gp.models.ExactGP):
            def forward(self, rows):
                return gp.distributions.MultivariateNormal(0 * rows[:, 0], self.kernel(rows))

        likelihood = gp.likelihoods.GaussianLikelihood(noise_constraint=gp.constraints.Positive())
        self.model = Model(self._points(X), torch.from_numpy(y).to(self.dtype), likelihood)
        self.model.kernel = gp.kernels.MaternKernel(1.5)
        self.model.to(self.dtype).eval()
        self.model.kernel.lengthscale, likelihood.noise = 1.0, self.alpha
        return self

    @torch.no_grad()
    def predict(self, X):
        import gpytorch as gp

        with (
            gp.settings.skip_posterior_variances(),
            gp.settings.fast_computations(solves=self.iterates),
        ):
            return self.model(self._points(X)).mean.numpy()


class XRFM:
    """xRFM with its defaults, and a sixth of the rows to validate on."""

    def fit(self, X, y):
        from xrfm import xRFM

        X, y, cut = torch.from_numpy(X), torch.from_numpy(y).float()[:, None], len(X) // 6
        model = xRFM(device="cpu", random_state=0, verbose=False)
        with contextlib.redirect_stdout(io.StringIO()):
            model.fit(X[cut:], y[cut:], X[:cut], y[:cut])
        self.predict = lambda rows: model.predict(torch.from_numpy(rows))
        return self
