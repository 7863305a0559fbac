"""Runs the GPU tests, and prints timings beside their targets.

    python -m benchmarks.gpu                          # on a GPU, within 7 minutes
    python -m benchmarks.gpu --stages products fit    # only these
    python -m benchmarks.gpu --tiny                   # the same code at toy sizes, on a CPU too

The targets are for an H100. Every stage is a process of its own, so that one that fails or
overruns costs no other its result. The largest fit comes after our others, and
the stages that need another library last.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from skfalkon import AutoFalkonRegressor, FalkonRegressor, GradientKernelSearchCV
from skfalkon._kernels import make_kernel
from skfalkon._operators.backends import TorchBackend, Work, choice, choose_backend
from skfalkon._operators.backends.fused import _TRIALS

from .common import installed, timed
from .peers import FalkonLibrary

ROOT = Path(__file__).parents[1]
N_FEATURES, SECONDS = 28, 420
DEVICE = torch.device("cuda:0" if torch.cuda.is_available() else "cpu")
LINE = "{:<52}{:<58}{}"


class Product(NamedTuple):
    """A product to time. Three columns have the standard deviation `spread`, if it is given.

    `shift` is added to every value.
    """

    kernel: str = "matern"
    width: int = N_FEATURES
    n_vectors: int = 1
    spread: float | None = None
    shift: float = 0.0
    routine: str = "matmul"
    dtype: torch.dtype = torch.float32


PRODUCTS = [
    ("K·v", Product(), "7e11"),
    ("Kᵀ·v", Product(routine="rmatmul"), "7e11"),
    ("K·v, 27 features", Product(width=27), "7e11"),
    ("K·v, concentrated metric", Product(spread=5), "7e11"),
    ("K·v, Laplacian", Product("laplacian"), "3e11"),
    ("K·v and Kᵀ·v at once, 8 features", Product(width=8, routine="both_products"), ""),
    ("K·v, every tile by differences", Product(shift=500), ""),
    ("gradients", Product(routine="pullback"), ""),
    ("K·V, 10 vectors", Product(n_vectors=10), ""),
    ("K·v, float64", Product(dtype=torch.float64), ""),
]
# What the table estimators ask of a card that Triton does not serve.
NVRTC_PRODUCTS = [
    *(PRODUCTS[i] for i in (0, 1, 4, 7)),
    ("K·V, Laplacian, 64 features, 10 vectors", Product("laplacian", 64, 10), ""),
    ("K·V, 256 features, 32 vectors", Product(width=256, n_vectors=32), ""),
    ("gradients, Laplacian, 64 features", Product("laplacian", 64, routine="pullback"), ""),
    PRODUCTS[-1],
]


def generate(n_rows, width=N_FEATURES):
    """Training rows and targets, and test ones. The noise has a standard deviation of 0.1."""
    generator = torch.Generator(DEVICE).manual_seed(0)
    draws = torch.randn((n_rows + 2000, width + 1), generator=generator, device=DEVICE)
    X = draws[:, 1:].contiguous()
    y = X[:, 0].sin() + X[:, 1] * X[:, 2] / 2 + draws[:, 0] / 10
    X, y = X.cpu().numpy(), y.cpu().numpy()
    return X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:]


def median_seconds(function, repeats):
    def finished():
        function()
        if DEVICE.type == "cuda":
            torch.cuda.synchronize()

    finished()
    return statistics.median(timed(finished)[1] for _ in range(repeats))


def product_rate(name, product, tiny):
    """Kernel entries in a second, and the relative error against float64."""
    n_rows, n_centers = (100, 70) if tiny else (500_000 if name == "triton" else 50_000, 20_000)
    kernel = make_kernel(product.kernel, 1.5, 3, 1.0)
    options = {"generator": torch.Generator(DEVICE).manual_seed(0), "device": DEVICE}
    X = torch.randn((n_rows, product.width), **options, dtype=product.dtype)
    scale = torch.full_like(X[0], product.width ** (-1 / kernel.power))
    scale[:3] = product.spread or scale[0]
    X = X * scale + product.shift
    centers = X[:n_centers].clone()
    left = torch.randn((n_rows, product.n_vectors), **options, dtype=X.dtype)
    right, call = left[:n_centers], _TRIALS[product.routine]
    make = choose_backend(name, kernel, DEVICE, 0, Work.of(centers, X.dtype, product.n_vectors))
    backend = make(kernel, centers, X.dtype, 2**32)
    seconds = median_seconds(lambda: call(backend, X, left, right), 1 if tiny else 5)

    # The first result has a line for each centre or for each row. The last lines are checked.
    last, everything = slice(-1000, None), slice(None)
    rows, columns = (everything, last) if product.routine == "rmatmul" else (last, everything)
    exact = TorchBackend(kernel, centers[columns].double(), torch.float64, 2**32)
    expected = call(exact, X[rows].double(), left[rows].double(), right[columns].double())[0]
    error = (call(backend, X, left, right)[0][last] - expected).norm() / expected.norm()
    return f"{n_rows * n_centers / seconds:.2e} entries/s, error {error:.0e}"


def product_rows(name, chosen, tiny):
    for title, product, target in chosen:
        try:
            measured = product_rate(name, product, tiny)
        except Exception as error:  # The other products are still worth their time.
            measured = f"failed: {error!r:.80}"
        yield f"{name}: {title}", measured, target * (name == "triton")


def products(tiny):
    served = DEVICE.type == "cpu" or torch.cuda.get_device_capability(DEVICE) >= (8, 0)
    if served and not choice._missing("triton"):
        yield from product_rows("triton", PRODUCTS, tiny)
    yield from product_rows("torch", PRODUCTS[:1] + PRODUCTS[3:5], tiny)


def nvrtc(tiny):
    if DEVICE.type == "cpu" or choice._missing("nvrtc"):
        yield "nvrtc", "skipped: it needs an NVIDIA GPU", ""
        return
    yield from product_rows("nvrtc", NVRTC_PRODUCTS, tiny)
    n_rows, n_centers = (2000, 100) if tiny else (200_000, 4000)
    for name in ("nvrtc", "torch"):
        model = FalkonRegressor(
            kernel="laplacian", n_centers=n_centers, backend=name, random_state=0
        )
        yield fit_row(f"Laplacian fit, M = {n_centers:,}", model, n_rows, "", width=64)


def keops(tiny):
    yield "keops: K·v", product_rate("keops", Product(), tiny), ""


def fit_row(title, model, n_rows, target, width=N_FEATURES):
    X, y, X_test, y_test = generate(n_rows, width)
    seconds = timed(model.fit, X, y)[1]
    rmse = np.sqrt(np.mean((model.predict(X_test) - y_test) ** 2))
    fitted = getattr(model, "best_estimator_", model)
    how = f"RMSE {rmse:.3f}"
    if isinstance(fitted, FalkonRegressor):
        how += f", {fitted.backend_}, {fitted.dtype_}, {fitted.n_iter_} iterations"
    return f"{title}, {n_rows:,} × {width}", f"{seconds:.1f} s ({how})", target


def fit(tiny):
    n_rows, n_centers = (2000, 100) if tiny else (10_000_000, 20_000)
    model = FalkonRegressor(n_centers=n_centers, random_state=0)
    yield fit_row(f"first fit (compiles), M = {n_centers:,}", model, n_rows // 10, "")
    yield fit_row(f"fit, M = {n_centers:,}", model, n_rows, "15 s")


def falkon(tiny):
    n_rows, n_centers = (2000, 100) if tiny else (1_000_000, 20_000)
    ours = FalkonRegressor(gamma=1 / N_FEATURES, n_centers=n_centers, random_state=0)
    yield fit_row(f"beside Falkon, M = {n_centers:,}", ours, n_rows, "")
    theirs = FalkonLibrary(False, "matern", ours.gamma, ours.alpha, ours.centers_, DEVICE.type)
    yield fit_row("  Falkon", theirs, n_rows, "")


def search(tiny):
    model = GradientKernelSearchCV(FalkonRegressor(), **({"max_iter": 2, "cv": 2} if tiny else {}))
    yield fit_row("default search", model, 100 if tiny else 1_000_000, "20 s")


def auto(tiny):
    model = AutoFalkonRegressor(random_state=0, **({"max_time": 1, "cv": 2} if tiny else {}))
    yield fit_row("AutoFalkonRegressor", model, 100 if tiny else 1_000_000, "30 s")


def exact(tiny):
    model = FalkonRegressor(n_centers="all", random_state=0)
    yield fit_row('n_centers="all"', model, 300 if tiny else 1_000_000, "90 s", width=8)


def large_fit(tiny):
    n_rows, n_centers = (2200, 300) if tiny else (11_000_000, 100_000)
    model = FalkonRegressor(n_centers=n_centers, random_state=0)
    yield fit_row(f"fit, M = {n_centers:,}", model, n_rows, "120 s")


# Each stage, the most seconds it may take, and what it needs.
STAGES = {
    "tests": (100, "pytest"),
    "products": (60, "torch"),
    "nvrtc": (60, "torch"),
    "fit": (40, "torch"),
    "search": (60, "torch"),
    "auto": (90, "torch"),
    "exact": (120, "torch"),
    "large_fit": (150, "torch"),
    "keops": (60, "pykeops"),
    "falkon": (60, "falkon"),
}


def run(arguments, seconds, environment):
    """What a Python process printed, and what went wrong with it, if anything."""
    with tempfile.TemporaryFile("w+") as output:
        command, problem = [sys.executable, *arguments], None
        try:
            options = {
                "cwd": ROOT,
                "env": environment,
                "stdout": output,
                "timeout": max(seconds, 0),
            }
            if code := subprocess.run(command, **options).returncode:
                problem = f"failed with exit code {code}"
        except subprocess.TimeoutExpired:
            problem = f"stopped after {max(seconds, 0):.0f} s"
        output.seek(0)
        return output.read().splitlines(), problem


def run_stage(stage, seconds, tiny):
    """A stage's rows of the table, and what went wrong with it, if anything."""
    environment = dict(os.environ, **({"TRITON_INTERPRET": "1"} if DEVICE.type == "cpu" else {}))
    if stage != "tests":
        arguments = ["-m", "benchmarks.gpu", "--inside", stage, *["--tiny"] * tiny]
        lines, problem = run(arguments, seconds, environment)
        return [json.loads(line) for line in lines if line.startswith('["')], problem
    arguments = ["-m", "pytest", "-q", "--tb=short", "tests/gpu"]
    arguments += ["-k", "buffers" if tiny else "real"]
    if installed("xdist") and not tiny:
        # Their time goes into compiling, on the host.
        arguments += ["-n", str(min(16, os.cpu_count()))]
        environment["OMP_NUM_THREADS"] = "1"
    lines, problem = run(arguments, seconds, environment)
    if problem:
        print(*lines, sep="\n", flush=True)
    return [("GPU tests", line, "") for line in lines[-1:]], problem


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tiny", action="store_true", help="toy sizes, to check this script")
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=list(STAGES))
    parser.add_argument("--seconds", type=float, default=SECONDS, help="for all stages together")
    parser.add_argument("--inside", choices=STAGES, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if DEVICE.type == "cpu" and not options.tiny:
        sys.exit("torch finds no GPU. Use --tiny to check this script on the CPU.")
    if options.inside:
        for row in globals()[options.inside](options.tiny):
            print(json.dumps(row), flush=True)
        return

    deadline, failed = time.monotonic() + options.seconds, False
    machine = torch.cuda.get_device_name(DEVICE) if DEVICE.type == "cuda" else "CPU"
    print(f"{machine}, torch {torch.__version__}{', toy sizes' * options.tiny}")
    print(LINE.format("work", "measured", "target on an H100"), flush=True)
    for stage in options.stages:
        (seconds, module), left = STAGES[stage], deadline - time.monotonic()
        if not installed(module):
            rows = [(stage, f"skipped: {module} is not installed", "")]
        elif left < 15:
            rows = [(stage, "no time left: run it alone with --stages", "")]
        else:
            rows, problem = run_stage(stage, min(seconds, left), options.tiny)
            rows += [(stage, problem, "")] if problem else []
            failed |= bool(problem) or any(row[1].startswith("failed") for row in rows)
        # At once, so that a run that is cut short keeps what it has.
        print(*(LINE.format(*row).rstrip() for row in rows), sep="\n", flush=True)
    sys.exit(failed)


if __name__ == "__main__":
    main()
