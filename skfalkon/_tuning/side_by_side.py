"""Runs several descents or small fits at once, each on a thread of its own.

Their steps are too short to share out, but whole jobs are not. A descent's set-up and its scoring
stay on the calling thread, since those run the caller's pipelines and scorers.
"""

import math
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, NamedTuple

from .._runtime import own_torch_state
from .._runtime.threads import own_threads, thread_count, thread_map
from .clock import Clock


class Job(NamedTuple):
    """Work that is set up. `run` is given a clock that starts when it does."""

    run: Callable[[Clock], Any]
    #: Whether it gains from running beside others.
    threadable: bool
    #: Its clock moves this one's bar.
    clock: Clock


class Done(NamedTuple):
    """What a job returned or raised, and the seconds that it took."""

    outcome: Any
    seconds: float

    def result(self) -> Any:
        if isinstance(self.outcome, Exception):
            raise self.outcome
        return self.outcome


def side_by_side(jobs: list[Job], seconds: float) -> list[Done]:
    """Take every job to its end. One that fails does not stop the others.

    They share so many seconds equally, and what one leaves goes to the later ones.
    """
    together = len(jobs) > 1 and all(job.threadable for job in jobs)
    n_threads, whole = thread_count() if together else 1, Clock(seconds)
    n_own = max(1, n_threads // max(1, len(jobs)))

    def run(place: int) -> Done:
        job, n_rounds_left = jobs[place], math.ceil((len(jobs) - place) / n_threads)
        clock = job.clock.limit(whole.left / n_rounds_left)
        try:
            with own_threads(n_own) if together else nullcontext(), own_torch_state():
                return Done(job.run(clock), clock.elapsed)
        except Exception as error:  # The job's owner decides what a failure means.
            return Done(error, clock.elapsed)

    return thread_map(run, range(len(jobs)), n_threads)
