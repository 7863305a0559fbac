"""The finish: a study within the training rows, which corrects alpha and the width at full size."""

from dataclasses import replace
from functools import partial

from .._compat import is_plain_scorer, take_rows
from .._data.structure import Split
from .._estimators.fitting import Parameters
from .._runtime import own_torch_state
from .._tuning.candidate import Candidate
from .._tuning.clock import Clock
from .._tuning.descent.descender import Descender, hopeless
from .._tuning.descent.loop import Path
from .._tuning.fits import ReadRows
from .._tuning.neighbours import UNCHANGED, Factors
from .._tuning.study import Study
from .._validation import Fold
from .._validation.preprocessing import Preprocessed
from .._validation.splits import ENOUGH_TESTED
from .judging import Scoring

# Fewer rows than this cannot tell one alpha from another any better than the descent did.
_FEWEST_ROWS = 60
# Where one hold-out would test on too few rows, this many folds test on all of them.
_N_INNER_FOLDS = 4


def _inner_fold(
    prepared: Preprocessed, descender: Descender, split: Split, scoring: Scoring
) -> Fold[ReadRows]:
    rows = descender.rows
    train, test = map(rows.usable.take, split)
    held = prepared.given.take(places := rows.positions[split[1]])
    # Transforming these rows again would show a target encoder their own targets. But a plain
    # function may look at X, so it gets the raw rows and the whole pipeline.
    if encoded := is_plain_scorer(scoring.scorer):
        held = replace(held, X=take_rows(prepared.rows.X, places))
    around = partial(prepared.chain.around, transforms_rows=not encoded)
    return Fold(split, ReadRows(rows.model, train, rows.data.task, test), held, around)


def _is_worthwhile(descender: Descender, scoring: Scoring) -> bool:
    n_rows = descender.rows.n_rows
    # With nearly every row a centre in the steps, those were at the real size already.
    at_real_size = n_rows <= 2 * descender.stepper.size.n_centers
    can_move = bool(descender.start.learn & {"gamma", "alpha"})
    return can_move and n_rows >= _FEWEST_ROWS and (scoring.custom or not at_real_size)


def _corrections(
    prepared: Preprocessed, descender: Descender, path: Path, scoring: Scoring, clock: Clock
) -> Factors:
    """The best factors on a path's gamma and alpha. If time runs out, the path is marked."""
    if not _is_worthwhile(descender, scoring):
        return UNCHANGED
    rows, start, splits = descender.rows, descender.start, [descender.rows.split]
    if rows.n_rows < ENOUGH_TESTED and not rows.structure.ordered:
        splits = rows.structure.folds(_N_INNER_FOLDS, descender.random)
    folds = [_inner_fold(prepared, descender, split, scoring) for split in splits]
    candidate = Candidate(rows.model, path.values.shape, start.learn, descender.stepper.method)
    study = Study(folds, scoring.judge)
    study.enter(candidate, [partial(start.constructor_values, path.values)] * len(folds))
    factors = study.settle(candidate, clock)
    path.cut_short |= study[candidate].cut_short
    return factors


@own_torch_state()
def finish(
    prepared: Preprocessed,
    descender: Descender,
    paths: dict[str, Path],
    scoring: Scoring,
    clock: Clock,
) -> dict[str, Factors]:
    """The factors for each shape that could win. The paths of the others are marked as cut short.

    With every row a centre a finish takes long, so the other shapes follow the likeliest one.
    """
    if not prepared.keeps_rows:  # The scorer's rows cannot be told among resampled ones.
        return dict.fromkeys(paths, UNCHANGED)
    factors: dict[str, Factors] = {}
    for shape, path in sorted(paths.items(), key=lambda item: item[1].loss):
        if hopeless(path, paths.values()):
            path.cut_short = True
        elif factors and Parameters.of(prepared.chain.model).all_rows:
            factors[shape] = next(iter(factors.values()))
        else:
            with clock.phase(f"{shape}, real-size fits", 0.35 / len(paths), 80):
                factors[shape] = _corrections(prepared, descender, path, scoring, clock)
            path.cut_short |= clock.expired
    return factors
