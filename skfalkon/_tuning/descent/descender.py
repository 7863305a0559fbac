"""Takes each shape of gamma from its start to its best values, on rows that are set up."""

import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ..._losses import RobustLoss
from ..clock import Clock
from ..optimizers import resolve_optimizer
from ..optimizers.base import NUMERICAL_ERRORS
from .batches import Minibatch, Minibatches
from .hyperparameters import Hyperparameters
from .loop import Path, Step, descend
from .rows import TuningRows
from .start import Start
from .steps import Stepper

# The scan tries these widths, as the mean of gamma times a distance from the middle, and then
# these alphas for rows of weight 1. They span the range in which the gradient is not flat.
_SCANNED_WIDTHS, _SCANNED_ALPHAS = (0.2, 1, 5), (0.01, 0.1, 2)
# It leaves out those that are within this factor of the start, which a few steps make up for.
_ALIKE = 2.05
# This share of the steps finds the columns that matter, which is all that a full metric needs of a
# diagonal one. So many are the least. They also serve for one width and an alpha.
_LEAD_IN_SHARE, _LEAD_IN_STEPS = 0.2, 16
# A polish starts near the best values and has no watched rows, so its steps are few and short.
_POLISH_STEPS, _POLISH_DAMPING = 16, 0.15
# A shape whose watched loss is this far behind the best, in its logarithm, will not catch up.
_HOPELESS_GAP = 0.05


def _is_new(factor: float) -> bool:
    return not 1 / _ALIKE <= factor <= _ALIKE


def hopeless(path: Path, rivals: Iterable[Path]) -> bool:
    return path.loss > min(rival.loss for rival in rivals) + _HOPELESS_GAP


@dataclass(frozen=True)
class Descender:
    """Descends on the `batches`, and judges its progress on a `watched` one of other rows."""

    rows: TuningRows
    start: Start
    stepper: Stepper
    batches: Minibatches
    watched: Minibatch
    random: np.random.Generator

    def _watch(self, values: Hyperparameters, narrow: bool = True) -> float:
        return self.stepper.holdout.watch(values, self.watched, narrow)

    def _loss_of(self, values: Hyperparameters) -> float:
        """The watched loss, which is infinite if the fit fails."""
        with suppress(*NUMERICAL_ERRORS):
            return self._watch(values)
        return math.inf

    def untuned(self) -> Path:
        """The estimator's own values, as a path of one row."""
        loss = self._loss_of(values := self.start.values("untuned"))
        return Path(values, loss, [Step.of(values, loss, 0.0)])

    def _scan(self, shape: str) -> Path:
        """The best of a few widths and alphas, since far from those the gradient is flat."""
        stopwatch, start, space = Clock(), self.start.values(shape), self.start.space
        best = Path(start)

        def consider(values: Hyperparameters) -> None:
            nonlocal best
            values.project_()
            if (loss := self._loss_of(values)) < best.loss:
                best = Path(values, loss)

        consider(start)
        if "gamma" in self.start.learn:
            spreads = np.sqrt(self.start.features.variance) / space.unit.cpu().numpy()
            width = np.sum((spreads / start.length_scales()) ** space.kernel.power)
            for wanted in _SCANNED_WIDTHS if 0 < width < math.inf else ():
                if _is_new(wanted / width):
                    consider(start.rescaled(wanted / width))
        if "alpha" in self.start.learn:
            around, weight = best.values, self.rows.curvature
            for alpha in _SCANNED_ALPHAS:
                if _is_new(factor := alpha * weight / around.alpha.item()):
                    consider(around.rescaled(alpha_factor=factor))
        if best.loss == math.inf:
            self._watch(start)  # If the fit itself fails, this raises the reason.
            raise FloatingPointError(
                "The loss is not finite at the start. Scale X, or lower gamma."
            )
        best.steps = [Step.of(best.values, best.loss, stopwatch.elapsed)]
        return best

    def _descend(
        self, start: Path, max_iter: int, clock: Clock, share: float, rival: float = math.inf
    ) -> Path:
        if not start.values.learned:  # Only warps were asked for, and no column can have one.
            return start
        stepper, draw = self.stepper, self.stepper.draw_from(self.batches)
        # A line search needs an objective that stays the same, so its loss is never narrowed.
        fixed = resolve_optimizer(stepper.method.optimizer).fixed_batch
        watch = partial(self._watch, narrow=not fixed)
        with clock.phase(f"{start.values.shape}, descent", share, max_iter), stepper.running():
            path = descend(start, stepper.make_optimizer, draw, watch, max_iter, clock, rival=rival)
        return replace(path, cut_short=clock.expired)

    def descend(
        self, shapes: list[str], clock: Clock, complete: bool = True, share: float = 0.4
    ) -> dict[str, Path]:
        """A path for each shape, in an equal share of the time, and all in a `share` of the bar.

        The full shape starts from a short diagonal descent, the lead-in. The diagonal shape then
        gets the rest of its steps, unless it has stalled, is `hopeless`, or
        `complete` is False.
        """
        max_iter, stages = self.stepper.method.n_steps(self.rows.n_rows), list(shapes)
        paths: dict[str, Path] = {}
        if "full" in shapes and "diagonal" not in shapes:
            stages.insert(stages.index("full"), "diagonal")
        short = "full" in shapes or not complete
        few = min(max_iter, max(_LEAD_IN_STEPS, round(_LEAD_IN_SHARE * max_iter)))
        again = short and complete and "diagonal" in shapes and max_iter > few
        share /= len(stages) + again
        for position, shape in enumerate(stages):
            if shape == "full":
                lead_in = paths["diagonal"]
                start = replace(lead_in, values=lead_in.values.with_mixing(self.random))
            else:
                with self.stepper.running():
                    start = self._scan(shape)
            n_descents_left = len(stages) - position + int(again)
            n_steps = few if shape == "isotropic" or (shape == "diagonal" and short) else max_iter
            rival = min((path.loss for path in paths.values()), default=math.inf)
            paths[shape] = self._descend(
                start, n_steps, clock.share(1 / n_descents_left), share, rival
            )
        if again and not (paths["diagonal"].stalled or hopeless(paths["diagonal"], paths.values())):
            if clock.expired:
                paths["diagonal"] = replace(paths["diagonal"], cut_short=True)
            else:
                paths["diagonal"] = self._descend(paths["diagonal"], max_iter - few, clock, share)
        return {shape: paths[shape] for shape in shapes}

    def polish(self, path: Path, clock: Clock) -> Path:
        """Continue a path, which is in these rows' space, with a few small steps on all of them."""
        if not path.values.learned:
            return path
        stepper = self.stepper
        if isinstance(stepper.holdout.loss, RobustLoss):
            for _ in range(2):  # Watching narrows the loss's smoothing to what the errors allow.
                self._loss_of(path.values)
        draw = stepper.draw_from(self.batches.of_all_rows())
        n_steps = min(stepper.method.n_steps(self.rows.n_rows), _POLISH_STEPS)
        with clock.phase(f"{path.values.shape}, descent", 0.2, n_steps), stepper.running():
            return descend(
                path, stepper.make_optimizer, draw, None, n_steps, clock, _POLISH_DAMPING
            )
