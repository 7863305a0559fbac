"""Shares the pairs of a grid point and a split among workers or threads."""

from joblib import effective_n_jobs
from sklearn.utils.parallel import Parallel, delayed

from .._data.structure import Split
from .._runtime.threads import row_slices, thread_count
from .._tuning import Clock
from .._validation import Dataset
from .evaluation import Assignment, Outcome, SearchSettings, evaluate
from .grid import GridPoint

# Assignments that run side by side each hold a copy of the rows, which is cheap up to this many.
_MOST_ROWS_SIDE_BY_SIDE = 5000
# A longer label would push the bar off its line.
_LONGEST_LABEL = 60


def evaluate_grid(
    settings: SearchSettings,
    points: list[GridPoint],
    rows: Dataset,
    splits: list[Split],
    seed: int,
    clock: Clock,
    n_jobs: int | None,
    pre_dispatch: int | str,
) -> list[list[Outcome]]:
    """The outcome of each grid point on each split."""
    in_workers = effective_n_jobs(n_jobs) > 1
    assignments, clocks = [], []
    for point in points:
        for number, split in enumerate(splits, start=1):
            names = (f"{name}={value}" for name, value in point.params.items())
            label = ", ".join([f"fold {number}/{len(splits)}", *names])[:_LONGEST_LABEL]
            clocks.append(clock.task(label))
            own = Clock() if in_workers else clocks[-1]
            assignments.append(Assignment(point, rows, split, seed + number, own))
    together = not in_workers and rows.n_rows <= _MOST_ROWS_SIDE_BY_SIDE
    lots = row_slices(len(assignments), thread_count() if together else 1)
    # Not every backend of joblib can give results as they come, so only a bar asks for that.
    mode = "generator" if clock.is_showing else "list"
    parallel = Parallel(n_jobs, pre_dispatch=pre_dispatch, return_as=mode)
    outcomes: list[Outcome] = []
    for found in parallel(delayed(evaluate)(settings, assignments[lot]) for lot in lots):
        for outcome in found:
            own = clocks[len(outcomes)]
            if in_workers:  # Workers cannot reach the bar, so it moves as their results come in.
                with own.phase("done", 1.0):
                    for path in outcome.paths.values():
                        own.tick(path.loss)
            own.close()
            outcomes.append(outcome)
    return [outcomes[part] for part in row_slices(len(outcomes), len(splits))]
