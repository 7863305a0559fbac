"""A grid point's tuning on some rows: its descents, and the inner study that finishes them."""

from dataclasses import dataclass, replace
from functools import partial

from .._compat import is_plain_scorer, take_rows
from .._data.structure import Split
from .._estimators.fitting import Parameters
from .._runtime import own_torch_state
from .._tuning import UNCHANGED, Candidate, Clock, Factors, ReadRows, Seconds, Study
from .._tuning.descent.descender import Descender, hopeless
from .._tuning.descent.loop import Path
from .._validation import ENOUGH_TESTED, Fold, Preprocessed
from .judging import Scoring

# Fewer rows than this cannot tell one alpha from another any better than the descent did.
_FEWEST_ROWS = 60
# Below this many rows there are several splits, and the winner gets a finish of its own anyway.
_MOST_ROWS_TO_SHARE = 2000
# Where one hold-out would test on too few rows, this many folds test on all of them.
_N_INNER_FOLDS = 4


@dataclass(frozen=True)
class Tuning:
    """The fitted preprocessing, and the descents that are set up on the rows that it gives."""

    prepared: Preprocessed
    descender: Descender
    scoring: Scoring

    @own_torch_state()
    def finish(self, paths: dict[str, Path], clock: Clock) -> dict[str, Factors]:
        """Factors that correct gamma and alpha at the real size, for each shape that could win.

        The paths of the other shapes are marked as cut short. With every row a centre a finish
        takes long, and on few rows it gains little. Then all shapes follow the likeliest one.
        """
        if not self.prepared.keeps_rows:  # The scorer's rows cannot be told among resampled ones.
            return dict.fromkeys(paths, UNCHANGED)
        factors: dict[str, Factors] = {}
        few = ENOUGH_TESTED < self.descender.rows.n_rows < _MOST_ROWS_TO_SHARE
        shared = few or Parameters.of(self.prepared.chain.model).all_rows
        for shape, path in sorted(paths.items(), key=lambda item: item[1].loss):
            if hopeless(path, paths.values()):
                path.cut_short = True
            elif factors and shared:
                factors[shape] = next(iter(factors.values()))
            else:
                with clock.phase(f"{shape}, real-size fits", 0.35 / len(paths), 80):
                    factors[shape] = self._corrections(path, clock)
                path.cut_short |= clock.expired
        return factors

    def _corrections(self, path: Path, clock: Clock) -> Factors:
        """The best factors on a path's gamma and alpha. If time runs out, the path is marked."""
        rows, start, stepper = self.descender.rows, self.descender.start, self.descender.stepper
        # With nearly every row a centre in the steps, those were at the real size already.
        settled = rows.n_rows <= 2 * stepper.size.n_centers and not self.scoring.custom
        if settled or rows.n_rows < _FEWEST_ROWS or not start.learn & {"gamma", "alpha"}:
            return UNCHANGED
        splits = [rows.split]
        if rows.n_rows < ENOUGH_TESTED and not rows.structure.ordered:
            splits = rows.structure.folds(_N_INNER_FOLDS, self.descender.random)
        study = Study(list(map(self._inner_fold, splits)), self.scoring.judge)
        seconds = Seconds(len(start.space.unit), rows.usable.n_targets, rows.data.task.loss)
        candidate = Candidate(rows.model, path.values.shape, start.learn, stepper.method, seconds)
        study.enter(candidate, [partial(start.constructor_values, path.values)] * len(splits))
        factors = study.settle(candidate, clock)
        path.cut_short |= study[candidate].cut_short
        return factors

    def _inner_fold(self, split: Split) -> Fold[ReadRows]:
        rows, prepared = self.descender.rows, self.prepared
        train, test = map(rows.usable.take, split)
        held = prepared.given.take(places := rows.positions[split[1]])
        # Transforming these rows again would show a target encoder their own targets. But a plain
        # function may look at X, so it gets the raw rows and the whole pipeline.
        if encoded := is_plain_scorer(self.scoring.scorer):
            held = replace(held, X=take_rows(prepared.rows.X, places))
        around = partial(prepared.chain.around, transforms_rows=not encoded)
        return Fold(split, ReadRows(rows.model, train, rows.data.task, test), held, around)
