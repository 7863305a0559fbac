"""Run skfalkon beside each installed peer, on a folder of .npz files with X and y."""

import argparse
from pathlib import Path

from . import encoding, estimators, search, solver

EIGHT = "kin40k protein elevators pol bike california letter adult"
# Each benchmark, and the data sets of its published figures.
BENCHMARKS = {
    "fit": (solver.fit, "kin40k flights fashion_mnist"),
    "pass": (solver.kernel_pass, ""),
    "latency": (solver.latency, ""),
    "search": (search.accuracy, EIGHT),
    "kernels": (search.kernels, "bike adult"),
    "grid": (search.grid, "kin40k pol california"),
    "learners": (search.learners, "pol california"),
    "step": (search.step, ""),
    "centers": (search.centers, "kin40k"),
    "small": (search.small, "concrete energy"),
    "units": (search.units, "california"),
    "tables": (search.tables, "adult california"),
    "logistic": (estimators.logistic, "adult letter"),
    "calibration": (estimators.calibration, "letter adult"),
    "sparse": (estimators.sparse, "sms_spam"),
    "encoding": (encoding.speed, ""),
}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument(
        "names", nargs="*", metavar="benchmark", help=f"of {', '.join(BENCHMARKS)}; default: fit"
    )
    parser.add_argument("--data", nargs="+", help="the data sets, in place of the usual ones")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(BENCHMARKS):
        parser.error(f"no such benchmark: {', '.join(sorted(unknown))}")
    if not (present := sorted(path.stem for path in arguments.folder.glob("*.npz"))):
        parser.error(f"{arguments.folder} holds no .npz file")
    for name in arguments.names or ["fit"]:
        function, usual = BENCHMARKS[name]
        datasets = arguments.data or [each for each in usual.split() if each in present]
        if not datasets and name in ("fit", "search"):
            datasets = present
        print(f"\n{name}: {function.__doc__}")
        function(arguments.folder, datasets)


if __name__ == "__main__":
    main()
