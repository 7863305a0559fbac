"""Forked children, and threads that stop in the middle of something."""

import multiprocessing
import threading
from contextlib import contextmanager

import pytest

# Only a test that hangs waits this long.
PATIENCE = 120


@pytest.fixture
def in_child():
    """A function that runs another in a forked child, and gives its result."""
    if "fork" not in multiprocessing.get_all_start_methods():
        pytest.skip("needs fork")
    context = multiprocessing.get_context("fork")

    def run(function):
        results, sender = context.Pipe(duplex=False)
        child = context.Process(target=lambda: sender.send(function()))
        child.start()
        sender.close()
        try:
            assert results.poll(PATIENCE), "the child hangs"
            return results.recv()
        finally:
            child.kill()
            child.join()

    return run


@pytest.fixture
def other_thread_in():
    """A context during which another thread is inside the given one, and then lives on."""
    finished, threads = threading.Event(), []

    @contextmanager
    def hold(context, after=lambda: None):
        entered, leave, left = (threading.Event() for _ in range(3))

        def stay():
            with context:
                entered.set()
                leave.wait()
            after()
            left.set()
            finished.wait()

        threads.append(threading.Thread(target=stay, daemon=True))
        threads[-1].start()
        assert entered.wait(PATIENCE)
        try:
            yield leave
        finally:
            leave.set()
            assert left.wait(PATIENCE)

    yield hold
    finished.set()
    for thread in threads:
        thread.join(PATIENCE)
