from dataclasses import dataclass

import pytest

from harness.core.records import Result, Run


@dataclass(frozen=True)
class StartedRun:
    """What `moe-harness run` knows of a run beyond pytest's part in it."""

    record: Run  # begun already, and to be carried on
    earlier: list[Result]  # of the run that this one repeats, which may hold parity baselines
    failed_before: frozenset[str]  # where `record` carries that run on


STARTED_RUN = pytest.StashKey[StartedRun | None]()
