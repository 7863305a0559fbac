"""The CPU backend by itself: passes, kernel matrices with gradients, and compiling."""

import numpy as np
import torch

from skfalkon import FalkonRegressor
from skfalkon._kernels import make_kernel
from skfalkon._losses import Hessian
from skfalkon._operators.backends import choose_backend

from . import peers
from .common import fastest, in_new_process, installed, row, timed

N_CENTERS = 4000


def _points(kernel, n_rows, n_centers, width):
    """Rows about a unit apart, centres among them, and a vector for the centres."""
    random = torch.Generator().manual_seed(0)
    X = torch.randn(max(n_rows, n_centers), width, generator=random)
    X /= width if kernel == "laplacian" else width**0.5
    return X[:n_rows], X[:n_centers].clone(), torch.randn(n_centers, 1, generator=random)


def _backend(name, kernel, centers):
    kernel = make_kernel(kernel, 1.5, 3, 1.0)
    return choose_backend(name, kernel, centers.device, 0)(kernel, centers, centers.dtype, 2**30)


def _pass_seconds(backend, X, vector, repeats):
    arguments = X, vector, torch.zeros(len(X), 1), Hessian(torch.ones(len(X), 1))
    return fastest(lambda: backend.normal(*arguments), repeats)


def kernel_pass(folder, datasets):
    """One KᵀK·v with nothing stored, and its arithmetic against a large matrix product's."""
    square = np.ones((2, 2000, 2000), np.float32)
    # The best of many short runs, with NumPy's BLAS and with torch's.
    seconds = (fastest(lambda s=s: s[0] @ s[1], 15) for s in (square, torch.from_numpy(square)))
    peak = 2 * 2000**3 / min(seconds) / 1e9
    print(f"float32 matrix product: {peak:.0f} GFLOP/s")
    row("RBF, 20,000 rows", "ns / entry", "of peak", "Falkon ns", "time / ours")
    for width in (8, 28, 88):
        X, centers, vector = _points("rbf", 20_000, N_CENTERS, width)
        unit = 1e9 / (len(X) * N_CENTERS)
        ours = unit * _pass_seconds(_backend("numba", "rbf", centers), X, vector, 15)
        # The distance; then 2 for the norms, 14 for the exponential and 4 for the products.
        cells = [ours, f"{(2 * width + 20) / ours / peak:.0%}"]
        if installed("falkon"):
            theirs, options = peers.falkon_kernel("rbf", 1.0)
            arguments = X, centers, vector, None
            seconds = fastest(lambda k=theirs, a=arguments, o=options: k.dmmv(*a, opt=o), 3)
            cells += [unit * seconds, unit * seconds / ours]
        row(f"  d = {width}", *cells)


def _nanoseconds(backend, X, vector):
    """For each entry: a pass, the stored matrix, and the gradient of a pass."""
    seconds = (
        _pass_seconds(backend, X, vector, 3),
        fastest(lambda: backend.matrix(X), 2),
        fastest(lambda: backend.pullback(X, X[:, :1], vector), 2),
    )
    return [1e9 * each / (len(X) * N_CENTERS) for each in seconds]


def laplacian(folder, datasets):
    """Nanoseconds an entry of the Laplacian kernel, with 4000 centres."""
    row("", "pass", "matrix", "gradient", "torch's pass")
    for width in (8, 28, 200):
        X, centers, vector = _points("laplacian", 10_000, N_CENTERS, width)
        ours = _nanoseconds(_backend("numba", "laplacian", centers), X, vector)
        seconds = _pass_seconds(_backend("torch", "laplacian", centers), X[:1000], vector, 2)
        row(f"  d = {width}", *ours, 1e9 * seconds / (1000 * N_CENTERS))


def _block_milliseconds(name, kernel, width, repeats):
    X, centers, vector = _points(kernel, 3000, 400, width)

    def block():
        return _backend(name, kernel, centers).matrix_with_pullback(X)

    pull, left = block()[1], X[:, :1].contiguous()
    return 1e3 * fastest(block, repeats), 1e3 * fastest(lambda: pull(left, vector), repeats)


def block(folder, datasets):
    """Milliseconds for K of 3000 rows and 400 centres, and for both gradients of Σ G ∘ K."""
    row("", "matrix", "gradients", "torch's", "torch's")
    for kernel in ("laplacian", "matern"):
        for width in (8, 28, 200):
            ours = _block_milliseconds("numba", kernel, width, 15)
            row(f"  {kernel}, d = {width}", *ours, *_block_milliseconds("torch", kernel, width, 2))


def _two_fits(backend):
    X = np.random.default_rng(0).standard_normal((60_000, 4))
    model = FalkonRegressor(n_centers=500, backend=backend, device="cpu", random_state=0)
    return [timed(model.fit, X, np.sin(X[:, 0]) + X[:, 1] * X[:, 2])[1] for _ in range(2)]


def first_fit(folder, datasets):
    """Seconds for 60,000 × 4 rows and 500 centres in a new process, which has to compile."""
    row("", "first fit", "second fit")
    for backend in ("auto", "torch"):
        row(f"  backend={backend!r}", *in_new_process(_two_fits, backend))


if __name__ == "__main__":
    for benchmark in (kernel_pass, laplacian, block, first_fit):
        print(f"\n{benchmark.__doc__}")
        benchmark(None, [])
