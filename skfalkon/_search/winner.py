"""Tunes the winning recipe on all rows, as it was tuned on the splits."""

from dataclasses import replace

from .._runtime import own_torch_state
from .._tuning import Clock
from .._tuning.descent.loop import Path
from .columns import estimated_columns, fingerprint, match_columns
from .evaluation import DESCENT_SHARE, Outcome
from .tuning import Tuning

# Below this many rows, tuning afresh is cheap and makes use of every row.
_FEWEST_TO_CONTINUE = 2500
# What was learned on a smaller share of the rows than this may not suit all of them.
_LEAST_SHARE_TO_CONTINUE = 0.6


def _carried_over(earlier: Outcome, shape: str, tuning: Tuning) -> Path | None:
    """A split's path in the space of all rows, if it had most of them and nearly these columns."""
    path, before, space = earlier.paths.get(shape), earlier.columns, tuning.descender.start.space
    if path is None or before is None:
        return None
    if path.values.space.n_rows < _LEAST_SHARE_TO_CONTINUE * space.n_rows:
        return None
    now = fingerprint(tuning, before.rows)
    if (sources := match_columns(before, now, estimated_columns(tuning.prepared, now))) is None:
        return None
    steps = [step.for_columns(sources) for step in path.steps]
    return replace(path, values=path.values.moved_to(space, sources), steps=steps)


@own_torch_state()
def tune_winner(tuning: Tuning, shape: str, outcomes: list[Outcome], clock: Clock) -> Path:
    """The winner's path. `outcomes` are those of its grid point, the largest split's first.

    With many rows it continues from that split's result. It also does so if a fresh descent
    learns nothing, since a few watched rows can wrongly decide that.
    """
    descender, seconds = tuning.descender, clock.left
    if shape == "untuned":
        return descender.untuned()
    earlier = _carried_over(outcomes[0], shape, tuning)
    if earlier is None or descender.rows.n_rows < _FEWEST_TO_CONTINUE:
        # A shape that was cut short on most splits is delivered as it was scored there: with only
        # the diagonal's lead-in, and without a finish.
        complete = 2 * sum(shape in outcome.factors for outcome in outcomes) >= len(outcomes)
        paths = descender.descend([shape], clock.share(DESCENT_SHARE), complete)
        factors = tuning.finish(paths, clock) if complete else {}
        if earlier is None or paths[shape].moved or not earlier.moved:
            return paths[shape].rescaled(*factors.get(shape, ()))
    path = descender.polish(earlier, clock.limit(seconds))
    return path.rescaled(*outcomes[0].factors.get(shape, ()))
