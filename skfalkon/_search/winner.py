"""Tunes the winning recipe on all rows, as it was tuned on the splits."""

from dataclasses import replace

from .._runtime import own_torch_state
from .._tuning.clock import Clock
from .._tuning.descent.descender import Descender
from .._tuning.descent.loop import Path
from .._validation.preprocessing import Preprocessed
from .columns import estimated_columns, fingerprint, match_columns
from .evaluation import DESCENT_SHARE, Outcome, SearchSettings
from .finish import finish

# Below this many rows, tuning afresh is cheap and makes use of every row.
_FEWEST_TO_CONTINUE = 2500
# What was learned on a smaller share of the rows than this may not suit all of them.
_LEAST_SHARE_TO_CONTINUE = 0.6


def _carried_over(
    earlier: Outcome, shape: str, prepared: Preprocessed, descender: Descender
) -> Path | None:
    """A split's path in the space of all rows, if it had most of them and nearly these columns."""
    path, before, space = earlier.paths.get(shape), earlier.columns, descender.start.space
    if path is None or before is None:
        return None
    if path.values.space.n_rows < _LEAST_SHARE_TO_CONTINUE * space.n_rows:
        return None
    now = fingerprint(prepared, descender, before.rows)
    if (sources := match_columns(before, now, estimated_columns(prepared, now))) is None:
        return None
    steps = [step.for_columns(sources) for step in path.steps]
    return replace(path, values=path.values.moved_to(space, sources), steps=steps)


@own_torch_state()
def tune_winner(
    settings: SearchSettings,
    prepared: Preprocessed,
    descender: Descender,
    shape: str,
    outcomes: list[Outcome],
    clock: Clock,
) -> Path:
    """The winner's path. `outcomes` are those of its grid point, the largest split's first.

    With many rows it continues from that split's result. It also does so if a fresh descent
    learns nothing, since a few watched rows can wrongly decide that.
    """
    if shape == "untuned":
        return descender.untuned()
    earlier = _carried_over(outcomes[0], shape, prepared, descender)
    if earlier is None or descender.rows.n_rows < _FEWEST_TO_CONTINUE:
        # A shape that was cut short on most splits is delivered as it was scored there: with only
        # the diagonal's lead-in, and without a finish.
        complete = 2 * sum(shape in outcome.factors for outcome in outcomes) >= len(outcomes)
        own = clock.limit(settings.seconds)
        paths = descender.descend([shape], own.share(DESCENT_SHARE), complete)
        factors = finish(prepared, descender, paths, settings.scoring, own) if complete else {}
        if earlier is None or paths[shape].moved or not earlier.moved:
            return paths[shape].rescaled(*factors.get(shape, ()))
    path = descender.polish(earlier, clock.limit(settings.seconds))
    return path.rescaled(*outcomes[0].factors.get(shape, ()))
