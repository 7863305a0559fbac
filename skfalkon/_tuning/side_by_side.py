"""Runs several descents at once, each on a thread of its own.

A descent's steps are too short to share out, but whole descents are not. Their set-up and their
scoring stay on the calling thread, since those run the caller's pipelines and scorers.
"""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, NamedTuple

from .._runtime import own_torch_state
from .._runtime.threads import own_threads, thread_count, thread_map
from .clock import Clock


class Job(NamedTuple):
    """Descents that are set up. `run` is given a clock that starts when it does."""

    run: Callable[[Clock], Any]
    #: Whether they gain from running beside others.
    threadable: bool
    #: Its clock moves this one's bar, and runs out after so many seconds.
    clock: Clock
    seconds: float


class Done(NamedTuple):
    """What a job returned or raised, and the seconds that it took."""

    outcome: Any
    seconds: float

    def result(self) -> Any:
        if isinstance(self.outcome, Exception):
            raise self.outcome
        return self.outcome


def side_by_side(jobs: list[Job]) -> list[Done]:
    """Take every job to its end. One that fails does not stop the others."""
    together = len(jobs) > 1 and all(job.threadable for job in jobs)

    def run(job: Job) -> Done:
        clock = job.clock.limit(job.seconds)
        try:
            with own_threads(1) if together else nullcontext(), own_torch_state():
                return Done(job.run(clock), clock.elapsed)
        except Exception as error:  # The job's owner decides what a failure means.
            return Done(error, clock.elapsed)

    return thread_map(run, jobs, thread_count() if together else 1)
