"""Run skfalkon beside each installed peer, on a folder of .npz files with X and y."""

import argparse
from pathlib import Path

from . import (
    competition,
    encoding,
    estimators,
    exact,
    explaining,
    hard,
    losses,
    passes,
    search,
    shipping,
    solver,
    tables,
    waiting,
    wide,
)

EIGHT = "kin40k protein elevators pol bike california letter adult"
# Each benchmark, and the data sets that it usually runs on.
BENCHMARKS = {
    "fit": (solver.fit, "kin40k flights fashion_mnist"),
    "log_loss": (solver.log_loss_scaling, "adult"),
    "exact": (exact.search, "kin40k protein letter"),
    "growth": (exact.growth, "flights"),
    "bands": (exact.bands, "elevators"),
    "pass": (passes.kernel_pass, ""),
    "laplacian": (passes.laplacian, ""),
    "block": (passes.block, ""),
    "first_fit": (passes.first_fit, ""),
    "latency": (solver.latency, ""),
    "search": (search.accuracy, EIGHT),
    "first_try": (search.first_try, ""),
    "grid": (search.grid, "kin40k pol california"),
    "learners": (search.learners, "pol california"),
    "step": (search.step, ""),
    "centers": (search.centers, "kin40k"),
    "small": (search.small, "concrete energy"),
    "units": (search.units, "california"),
    "tables": (tables.suite, tables.SUITE),
    "against_svc": (waiting.against_svc, "electricity"),
    "cores": (waiting.cores, "california"),
    "robust": (waiting.robust, "kin40k protein"),
    "max_time": (waiting.max_time, "used_cars adult"),
    "bar": (waiting.bar, tables.SUITE),
    "hard": (hard.suite, hard.SUITE),
    "time": (hard.time, hard.DATED),
    "noise": (wide.noise, "cpu_act heloc"),
    "counts": (wide.counts, "sms_spam"),
    "absolute": (losses.absolute, tables.REGRESSIONS),
    "spoiled": (losses.spoiled, "used_cars"),
    "intervals": (losses.intervals, tables.REGRESSIONS),
    "loss_speed": (losses.speed, "kin40k protein"),
    "claims": (competition.claims, " ".join(competition.CLAIMS)),
    "rmsle": (competition.rmsle, "used_cars ames car_claim_amounts"),
    "f1": (competition.f1, competition.BINARY),
    "stacking": (competition.stacking, competition.STACKED),
    "refit": (competition.refit, tables.SUITE),
    "logistic": (estimators.logistic, "adult letter"),
    "calibration": (estimators.calibration, "letter adult"),
    "sparse": (estimators.sparse, "sms_spam"),
    "encoding": (encoding.speed, ""),
    "text": (encoding.text, ""),
    "explain_speed": (explaining.speed, ""),
    "explain": (explaining.accuracy, explaining.TABLES),
    "shipping": (shipping.serving, shipping.TABLES),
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
    present = sorted(path.stem for path in arguments.folder.glob("*.npz"))
    raw = [path.stem for path in arguments.folder.glob("*/*.parquet")]
    if not (present or raw):
        parser.error(
            f"{arguments.folder} holds no .npz file, and no tables/*.parquet or hard/*.parquet"
        )
    for name in arguments.names or ["fit"]:
        function, usual = BENCHMARKS[name]
        datasets = arguments.data or [each for each in usual.split() if each in present + raw]
        if not datasets and name in ("fit", "search"):
            datasets = present
        print(f"\n{name}: {function.__doc__}")
        function(arguments.folder, datasets)


if __name__ == "__main__":
    main()
