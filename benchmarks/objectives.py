"""Every objective and optimiser of the search, and a full-data step against Falkon's.

python -m benchmarks.objectives FOLDER [--sets ...] [--rows ...] [--n-centers M]
"""

import argparse
import math
import statistics

import torch

from skfalkon import FalkonRegressor, GradientKernelSearchCV
from skfalkon._tuning.descent.set_up import set_up
from skfalkon._tuning.descent.steps import Method
from skfalkon._validation import Dataset

from .common import installed, load, row, timed
from .peers import falkon_kernel

SEARCHES = {
    "default": {},
    **{name: {"optimizer": name} for name in ("lbfgs", "autosgd", "natural", "natural_cg")},
    "RMSprop": {"optimizer": torch.optim.RMSprop},
    **{name: {"objective": name} for name in ("loo", "gcv", "evidence", "complexity")},
}
STEP_CENTERS, STEP_RATE, N_STEPS = 500, 0.05, 4


def our_step(data) -> float:
    """The median seconds of a step after the first, which has nothing to start from."""
    n_rows, n_features = data.X.shape
    estimator = FalkonRegressor(
        1e-5 * n_rows, kernel="rbf", gamma=0.5 / n_features, centers=data.X[:STEP_CENTERS]
    )
    method = Method("complexity", "adam", STEP_RATE, 200, None)
    learn = frozenset({"gamma", "alpha", "centers"})
    with torch.no_grad():
        descender = set_up(estimator, Dataset(n_rows, X=data.X, y=data.y), learn, method, 0)
        # A search's own descents would keep some rows back to watch.
        draw = descender.batches.of_all_rows().draw_unsplit
        optimizer = descender.stepper.make_optimizer(descender.start.values("diagonal"))
        seconds = [timed(optimizer.step, draw, 1.0)[1] for _ in range(N_STEPS)]
    return statistics.median(seconds[1:])


def falkon_step(data) -> float:
    """The same: an RBF width for each column, alpha and the centres, with 20 probes."""
    from falkon.hopt.objectives import StochasticNystromCompReg
    from falkon.kernels import GaussianKernel

    X, y = torch.from_numpy(data.X), torch.from_numpy(data.y).float()[:, None]
    options = falkon_kernel("rbf", 1.0)[1]
    sigma = torch.full((X.shape[1],), math.sqrt(X.shape[1]), requires_grad=True)
    start = GaussianKernel(sigma, opt=options), X[:STEP_CENTERS].clone(), torch.tensor(1e-5)
    model = StochasticNystromCompReg(*start, True, True, options, num_trace_est=20)
    optimizer = torch.optim.Adam(model.parameters(), STEP_RATE)

    def step():
        optimizer.zero_grad()
        model(X, y).backward()
        optimizer.step()

    return statistics.median([timed(step)[1] for _ in range(N_STEPS)][1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--sets", nargs="+", default=["kin40k", "pol", "california"])
    names = ["step", "untuned", *SEARCHES]
    parser.add_argument("--rows", nargs="+", default=names, choices=names)
    parser.add_argument("--n-centers", type=int, default=2000)
    args = parser.parse_args()
    sets = {name: load(args.folder, name) for name in args.sets}
    estimator = FalkonRegressor(n_centers=args.n_centers, random_state=0)
    our_step(sets[args.sets[0]])  # Compiles, so that no row pays for that.

    if "step" in args.rows:
        row("seconds for a full-data step", "skfalkon", "Falkon", "ratio")
        for name, data in sets.items():
            ours, theirs = our_step(data), falkon_step(data) if installed("falkon") else math.nan
            row(name, ours, theirs, theirs / ours)
    row("search", "set", "test error", "seconds", "steps")
    for label in (label for label in args.rows if label != "step"):
        for name, data in sets.items():
            model = estimator
            if label != "untuned":
                model = GradientKernelSearchCV(
                    estimator, gamma_shape="full", random_state=0, **SEARCHES[label]
                )
            seconds = timed(model.fit, data.X, data.y)[1]
            row(label, name, data.error(model), seconds, model.n_iter_)


if __name__ == "__main__":
    main()
