"""Runs the descents of several tunings at once, each on a thread of its own.

A descent's steps are too short to share out, but whole descents are not. Everything else that a
tuning does stays on the calling thread, since it runs the caller's pipelines and scorers.
"""

import time
from collections.abc import Callable, Generator
from contextlib import suppress
from typing import Any, NamedTuple

from ..._runtime import own_torch_state
from ..._runtime.threads import own_threads, thread_count, thread_map


class Descents(NamedTuple):
    """A tuning's descents, and whether they are `threadable`."""

    run: Callable[[], Any]
    threadable: bool


# A tuning. It yields its descents at most once, and gets back their result and their seconds.
Job = Generator[Descents, tuple[Any, float], None]


def _timed(descents: Descents) -> tuple[Any, float] | Exception:
    began = time.monotonic()
    try:
        with own_torch_state():
            return descents.run(), time.monotonic() - began
    except Exception as error:  # Its tuning decides what a failure means.
        return error


def _timed_alone(descents: Descents) -> tuple[Any, float] | Exception:
    with own_threads(1):
        return _timed(descents)


def side_by_side(jobs: list[Job]) -> None:
    """Take every job to its end."""
    waiting = {job: descents for job in jobs if (descents := next(job, None)) is not None}
    work = list(waiting.values())
    if len(work) > 1 and all(descents.threadable for descents in work):
        results = thread_map(_timed_alone, work, thread_count())
    else:
        results = list(map(_timed, work))
    for job, result in zip(waiting, results, strict=True):
        with suppress(StopIteration):
            if isinstance(result, Exception):
                job.throw(result)
            else:
                job.send(result)
