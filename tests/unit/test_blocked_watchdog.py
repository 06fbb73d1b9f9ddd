"""A watchdog whose thread is blocked, as in a call to a wedged driver."""

import threading
from unittest.mock import Mock

import pytest

from harness.runtime.watchdog import watchdog as module
from harness.runtime.watchdog.monitor import Monitor, Sign
from harness.runtime.watchdog.watchdog import Watchdog


@pytest.fixture
def blocked(tmp_path, monkeypatch):
    """The watchdog, its job, and a function that lets its look end with a death."""
    entered, released = threading.Event(), threading.Event()

    def look(self):
        entered.set()
        released.wait(30)
        return Sign("failure")

    def stop_and_release():
        watchdog.__exit__()
        released.set()
        watchdog._thread.join(30)

    monkeypatch.setattr(Monitor, "look", look)
    monkeypatch.setattr(module, "LOOK_TIMEOUT_S", 0.1)
    monkeypatch.setattr(module, "ANALYSIS_TIMEOUT_S", 0.1)
    job = Mock(logs=[])
    watchdog = Watchdog(job, tmp_path, [], stall_s=60).__enter__()
    assert entered.wait(30)
    yield watchdog, job, stop_and_release
    stop_and_release()


def test_a_timeout_still_ends_the_job(blocked):
    watchdog, job, _ = blocked
    assert watchdog.await_verdict(0.05) is None

    verdict = watchdog.report("timed out", is_hang=True)
    assert verdict.diagnosis.summary.startswith("timed out; the job could not be examined")
    job.kill.assert_called_once()


def test_a_look_that_ends_after_the_teardown_is_no_verdict(blocked):
    watchdog, _, stop_and_release = blocked
    stop_and_release()
    assert watchdog.await_verdict() is None
