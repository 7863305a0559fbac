"""A study: tries candidates on the same folds, and keeps every trial to answer questions from."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from joblib import effective_n_jobs
from sklearn.utils.parallel import Parallel, delayed

from .._estimators import BaseFalkon, Caller
from .._validation import Dataset, Fold, Trial, Verdict
from .candidate import Candidate
from .clock import Clock
from .fits import Proposal, RealFits, Values, rescaled
from .neighbours import FAILED, UNCHANGED, Factors, alpha_power
from .optimizers.base import NUMERICAL_ERRORS
from .side_by_side import side_by_side

#: Makes a trial of a fitted model for each fold. They come one at a time, to save memory.
Judge = Callable[[Iterable[tuple[Fold[Any], BaseFalkon]]], Trial]
# Other factors will not close a gap this wide, so a loss this many times the best is hopeless.
_HOPELESS_RATIO = 1.5
# A last fit has a tighter tolerance than a trial, and so takes about this many times as long.
_LAST_FIT_OVER_TRIAL = 1.3


@dataclass
class Record:
    """What is known of a candidate: what it proposed on each fold, and the trials of that."""

    proposals: list[Proposal]
    trials: dict[Factors, Trial] = field(default_factory=dict)
    #: The factors that it has settled on, which may lie between those of the trials.
    factors: Factors = UNCHANGED
    #: The seconds for a unit of the candidate's `work`, in the slowest trial; 0 before the first.
    pace: float = 0.0
    #: Whether a trial was left out for lack of time.
    cut_short: bool = False
    fits: list[RealFits] = field(default_factory=list)
    #: The trials that a walk came to if only some of the rows steered it, by their number.
    walks: dict[int, list[Factors]] = field(default_factory=dict)

    def best(self, part: Any = slice(None)) -> Factors:
        """The factors of the trial with the least loss on some of the held-out rows."""
        walk = None if isinstance(part, slice) else self.walks.get(len(part))
        return min(walk or self.trials, key=lambda factors: self.trials[factors].losses[part].sum())


def _propose(
    requests: list[tuple[Candidate, Dataset, int]], clocks: list[Clock], seconds: float
) -> list[Values]:
    """All the requests together, with their set-up, get so many seconds."""
    whole = Clock(seconds)
    jobs = [
        candidate.propose(rows, seed, clock)
        for (candidate, rows, seed), clock in zip(requests, clocks, strict=True)
    ]
    return [done.result() for done in side_by_side(jobs, whole.left)]


class Study:
    """With `keeps_matrices`, a candidate's trials share their set-up until it is settled."""

    def __init__(self, folds: list[Fold[Any]], judge: Judge, keeps_matrices: bool = True) -> None:
        self.folds, self._judge, self.keeps_matrices = folds, judge, keeps_matrices
        self._records: dict[Candidate, Record] = {}

    def __getitem__(self, candidate: Candidate) -> Record:
        return self._records[candidate]

    @property
    def n_trained(self) -> int:
        """The training rows of the largest fold."""
        return int(max(fold.train.n_rows for fold in self.folds))

    def enter(self, candidate: Candidate, proposals: list[Proposal]) -> None:
        """Start a record for a candidate whose values on each fold are known already."""
        self._records[candidate] = Record(proposals)

    def enter_tried(self, candidate: Candidate, trial: Trial) -> None:
        """Start a record for a candidate that was tried elsewhere, and is only to be compared."""
        self._records[candidate] = Record([], {UNCHANGED: trial})

    def propose(
        self, candidates: list[Candidate], seed: int, clock: Clock, n_jobs: int | None
    ) -> None:
        """Enter the candidates with what they propose on each fold, in equal shares of the time."""
        n_folds, requests, clocks = len(self.folds), [], []
        for candidate in candidates:
            for number, fold in enumerate(self.folds, start=1):
                requests.append((candidate, fold.train, seed + number))
                label = f"fold {number}/{n_folds}, {candidate.model.kernel}"
                clocks.append(clock.task(label, candidate.descent_work(fold.train.n_rows)))
        n_workers = effective_n_jobs(n_jobs)
        if n_workers == 1:
            found = _propose(requests, clocks, clock.left)
        else:  # Workers cannot reach the bar.
            seconds = clock.left / math.ceil(len(requests) / n_workers)
            work = (delayed(_propose)([request], [Clock()], seconds) for request in requests)
            found = [values for (values,) in Parallel(n_jobs)(work)]
        for each in clocks:
            each.close()
        for place, candidate in enumerate(candidates):
            own = found[place * n_folds : (place + 1) * n_folds]
            self.enter(candidate, [partial(rescaled, values) for values in own])

    def vary(self, candidate: Candidate, variant: Candidate) -> Candidate:
        """Let a variant of a candidate count that one's trials as its own. Returns the variant."""
        self._records[variant] = self[candidate]
        return variant

    def enter_with(self, candidate: Candidate, variant: Candidate, values: Values) -> None:
        """Start a record for a variant that has these values in place of the candidate's own."""
        record = self[candidate]
        proposed = [proposal(UNCHANGED) | values for proposal in record.proposals]
        self._records[variant] = Record([partial(rescaled, v) for v in proposed], pace=record.pace)

    def enter_after(self, candidate: Candidate, larger: Candidate, narrower: float) -> None:
        """Start a record for the same recipe with more centres, from what has been settled.

        A wider kernel was only for the few centres' sake, so it is taken back. Then gamma is
        multiplied by `narrower`.
        """
        record = self[candidate]
        gamma, alpha = record.factors
        back = max(1.0, 1 / gamma) * narrower
        factors = gamma * back, alpha * back ** alpha_power(candidate.kernel)
        proposals: list[Proposal] = [partial(rescaled, each(factors)) for each in record.proposals]
        self._records[larger] = Record(proposals, pace=record.pace)

    def _fitted(
        self, candidate: Candidate, factors: Factors, clock: Clock
    ) -> Iterator[tuple[Fold[Any], BaseFalkon]]:
        record = self[candidate]
        record.fits = record.fits or list(map(candidate.fits_on, self.folds))
        for fold, fits, proposal in zip(self.folds, record.fits, record.proposals, strict=True):
            yield fold, fits.fit(proposal, factors, Caller(clock.tick))
            if not self.keeps_matrices:
                fits.release()

    def run(self, candidate: Candidate, factors: Factors, clock: Clock) -> Verdict:
        """Try these factors on every fold, unless they have been tried."""
        record, stopwatch = self[candidate], Clock()
        if factors not in record.trials:
            known = record.pace if record.trials else 0.0
            record.trials[factors] = self._judge(self._fitted(candidate, factors, clock))
            record.pace = max(known, stopwatch.elapsed / self.work(candidate))
        return record.trials[factors].verdict

    def _walk(
        self, candidate: Candidate, clock: Clock, most_trials: float, part: np.ndarray | None
    ) -> Factors:
        """The best factors for all held-out rows, or for a `part`. Walks share their trials."""
        record = self[candidate]
        visited: list[Factors] = []

        def verdict_on(factors: Factors) -> Verdict:
            late = factors not in record.trials and not clock.allows(self.seconds(candidate))
            record.cut_short |= late
            if late or (factors not in visited and len(visited) >= most_trials):
                return FAILED
            try:
                verdict = self.run(candidate, factors, clock)
            except NUMERICAL_ERRORS:
                return FAILED
            visited.extend({factors} - set(visited))
            return verdict if part is None else Verdict(-record.trials[factors].losses[part].sum())

        if part is not None:
            record.walks[len(part)] = visited
        return candidate.best_neighbour(verdict_on)

    def settle(
        self,
        candidate: Candidate,
        clock: Clock,
        most_trials: float = math.inf,
        earlier: Iterable[np.ndarray] = (),
    ) -> Factors:
        """Find the candidate's best factors. A trial is begun only if it should end in time.

        Each of the `earlier` parts of the held-out rows gets a walk of its own, so that the rows
        after it have no say in which trials it can choose from.
        """
        record = self[candidate]
        try:
            record.factors = self._walk(candidate, clock, most_trials, None)
            for part in earlier:
                self._walk(candidate, clock, most_trials, part)
        finally:
            self.release(candidate)
        return record.factors

    def release(self, candidate: Candidate) -> None:
        """Free the matrices that its trials share."""
        self[candidate].fits = []

    def work(self, candidate: Candidate) -> float:
        """That of one trial."""
        return sum(candidate.work(fold.train.n_rows) for fold in self.folds)

    def seconds(self, candidate: Candidate, n_rows: int | None = None) -> float:
        """An estimate for one more trial, or for one fit on so many rows."""
        if n_rows is None:
            return self[candidate].pace * self.work(candidate)
        # Whatever slowed the trials may grow with the rows.
        by_rows = candidate.work(self.n_trained) * n_rows / self.n_trained
        return self[candidate].pace * _LAST_FIT_OVER_TRIAL * max(by_rows, candidate.work(n_rows))

    def predictions(self, candidate: Candidate, part: Any = slice(None)) -> np.ndarray:
        """The held-out predictions of the trial that does best on some of those rows."""
        record = self[candidate]
        return record.trials[record.best(part)].predictions

    def least_loss(self, candidate: Candidate) -> float:
        return min(float(trial.losses.sum()) for trial in self[candidate].trials.values())

    def losers(self, candidates: list[Candidate]) -> list[Candidate]:
        """Those that are too far behind the best to be worth more trials."""
        limit = _HOPELESS_RATIO * min(map(self.least_loss, candidates))
        return [candidate for candidate in candidates if self.least_loss(candidate) > limit]

    def final_values(self, candidate: Candidate, rows: Dataset) -> Values:
        """The values for a fit on all the `rows` that the folds were split from."""
        record = self[candidate]
        proposed = [proposal(UNCHANGED) for proposal in record.proposals]
        return rescaled(candidate.merge(proposed, self.folds, rows), record.factors)
