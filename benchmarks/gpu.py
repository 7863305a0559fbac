"""Runs the GPU tests, sweeps Triton's tile sizes, and prints timings beside their targets.

    python -m benchmarks.gpu           # on a GPU, within 8 minutes
    python -m benchmarks.gpu --tiny    # the same code at toy sizes, on a CPU too

The targets are estimates for an H100. Every stage is a process of its own, so that one that
fails or overruns costs no other its result.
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

import numpy as np
import torch

from skfalkon import FalkonRegressor, GradientKernelSearchCV
from skfalkon._kernels import make_kernel
from skfalkon._operators.backends import TorchBackend, Work, choose_backend

from .common import installed, timed
from .peers import FalkonLibrary

ROOT = Path(__file__).parents[1]
N_FEATURES, SECONDS = 28, 465
DEVICE = torch.device("cuda:0" if torch.cuda.is_available() else "cpu")
# Points owned, points met in a step, warps, pipeline stages.
TILES = [(128, 64, 8, 2), (128, 64, 4, 2), (128, 128, 8, 2), (64, 64, 4, 2), (128, 64, 8, 3)]


def generate(n_rows):
    """Training rows and targets, and test ones. The noise has a standard deviation of 0.1."""
    generator = torch.Generator(DEVICE).manual_seed(0)
    draws = torch.randn((n_rows + 2000, N_FEATURES + 1), generator=generator, device=DEVICE)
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


def product_rate(name, tiny, tile=None):
    """Entries of the default kernel's K·v in a second, and the relative error."""
    n_rows, n_centers = (200, 70) if tiny else (500_000, 20_000)
    X = torch.from_numpy(generate(n_rows)[0]).to(DEVICE) / N_FEATURES**0.5
    centers, kernel = X[:n_centers].clone(), make_kernel("matern", 1.5, 3, 1.0)
    vector = torch.from_numpy(np.random.default_rng(0).standard_normal((n_centers, 1))).to(X)
    make = choose_backend(name, kernel, DEVICE, 0, Work.of(centers, X.dtype))
    backend = make(kernel, centers, X.dtype, 2**32)
    backend.tile = tile
    seconds = median_seconds(lambda: backend.matmul(X, vector), 1 if tiny else 3)
    exact = TorchBackend(kernel, centers.double(), torch.float64, 2**32)
    expected = exact.matmul(X[-2000:].double(), vector.double())
    error = (backend.matmul(X, vector)[-2000:] - expected).norm() / expected.norm()
    return n_rows * n_centers / seconds, float(error)


def products(tiny):
    plain, _ = product_rate("torch", tiny)
    yield "K·v, torch tiles", f"{plain:.2e} entries/s", ""
    if not installed("triton"):
        yield "K·v, Triton", "skipped: not installed", ""
        return
    from skfalkon._operators.backends.triton.backend import Tile

    rate, error = product_rate("triton", tiny)
    yield "K·v, Triton", f"{rate:.2e} entries/s", "5e11"
    yield "  against the torch tiles", f"{rate / plain:.2g}×", "3×"
    yield "  relative error", f"{error:.1e}", "under 1e-5"
    for tile in map(Tile._make, TILES[: 2 if tiny else None]):
        rate, error = product_rate("triton", tiny, tile)
        yield f"  {tile}", f"{rate:.2e} entries/s, error {error:.0e}", ""


def keops(tiny):
    if not installed("pykeops"):
        yield "K·v, KeOps", "skipped: not installed", ""
        return
    rate, error = product_rate("keops", tiny)
    yield "K·v, KeOps", f"{rate:.2e} entries/s, error {error:.0e}", "half of Triton's or less"


def fit_row(title, model, n_rows, target):
    X, y, X_test, y_test = generate(n_rows)
    seconds = timed(model.fit, X, y)[1]
    rmse = np.sqrt(np.mean((model.predict(X_test) - y_test) ** 2))
    fitted = getattr(model, "best_estimator_", model)
    how = f"RMSE {rmse:.3f}"
    if isinstance(fitted, FalkonRegressor):
        how += f", {fitted.backend_}, {fitted.dtype_}, {fitted.n_iter_} iterations"
    return f"{title}, {n_rows:,} × {N_FEATURES}", f"{seconds:.1f} s ({how})", target


def fit(tiny):
    n_rows, n_centers = (2000, 100) if tiny else (10_000_000, 20_000)
    model = FalkonRegressor(n_centers=n_centers, random_state=0)
    yield fit_row(f"first fit (compiles), M = {n_centers:,}", model, n_rows // 10, "")
    yield fit_row(f"fit, M = {n_centers:,}", model, n_rows, "15 s")


def falkon(tiny):
    if not installed("falkon"):
        yield "Falkon", "skipped: not installed", ""
        return
    n_rows, n_centers = (2000, 100) if tiny else (1_000_000, 20_000)
    ours = FalkonRegressor(gamma=1 / N_FEATURES, n_centers=n_centers, random_state=0)
    yield fit_row(f"beside Falkon, M = {n_centers:,}", ours, n_rows, "")
    theirs = FalkonLibrary(False, "matern", ours.gamma, ours.alpha, ours.centers_, DEVICE.type)
    yield fit_row("  Falkon", theirs, n_rows, "")


def search(tiny):
    model = GradientKernelSearchCV(FalkonRegressor(), **({"max_iter": 2, "cv": 2} if tiny else {}))
    yield fit_row("default search", model, 100 if tiny else 1_000_000, "20 s")


def large_fit(tiny):
    n_rows, n_centers = (2200, 300) if tiny else (11_000_000, 100_000)
    model = FalkonRegressor(n_centers=n_centers, random_state=0)
    yield fit_row(f"fit, M = {n_centers:,}", model, n_rows, "120 s")


# Each stage, and the most seconds it may take.
STAGES = {products: 50, fit: 70, large_fit: 200, search: 70, keops: 60, falkon: 60}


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


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tiny", action="store_true", help="toy sizes, to check this script")
    parser.add_argument("--stage", choices=[stage.__name__ for stage in STAGES])
    options = parser.parse_args()
    if DEVICE.type == "cpu" and not options.tiny:
        sys.exit("torch finds no GPU. Use --tiny to check this script on the CPU.")
    if options.stage:
        for row in globals()[options.stage](options.tiny):
            print(json.dumps(row), flush=True)
        return

    deadline = time.monotonic() + SECONDS
    environment = dict(os.environ, **({"TRITON_INTERPRET": "1"} if DEVICE.type == "cpu" else {}))
    selection = "buffers" if options.tiny else "real"
    lines, problem = run(["-m", "pytest", "-qx", "tests/gpu", "-k", selection], 140, environment)
    print(*lines, sep="\n", flush=True)
    table, problems = [("GPU tests", problem or lines[-1], "")], [problem]
    for stage, seconds in STAGES.items():
        if deadline - time.monotonic() < 20:
            table.append((stage.__name__, "no time left: run it alone with --stage", ""))
            continue
        arguments = ["-m", "benchmarks.gpu", "--stage", stage.__name__, *["--tiny"] * options.tiny]
        lines, problem = run(arguments, min(seconds, deadline - time.monotonic()), environment)
        table += [json.loads(line) for line in lines if line.startswith('["')]
        table += [(stage.__name__, problem, "")] if problem else []
        problems.append(problem)

    machine = torch.cuda.get_device_name(DEVICE) if DEVICE.type == "cuda" else "CPU"
    print(f"\n{machine}, torch {torch.__version__}{', toy sizes' * options.tiny}")
    table.insert(0, ("work", "measured", "target on an H100"))
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in table:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
    sys.exit(any(problems))


if __name__ == "__main__":
    main()
