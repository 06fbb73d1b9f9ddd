"""How long one lease held its GPUs, and what they did meanwhile."""

from typing import Annotated, Literal, get_args

import msgspec

USAGE_PROPERTY = "moe_harness_usage"  # of a JUnit suite

Phase = Literal["waiting", "loading", "compiling", "graphs", "tests", "teardown"]
PHASES: tuple[Phase, ...] = get_args(Phase)

# Bounded, since they come back from files and go into arithmetic.
_Seconds = Annotated[float, msgspec.Meta(ge=0, le=1e9)]
_Count = Annotated[int, msgspec.Meta(ge=0, le=10**6)]


class Usage(msgspec.Struct, kw_only=True):
    """usage.json, in the folder of the attempt that held the lease."""

    format: int = 1
    launch: str
    began_at: str
    gpus: _Count
    queued_s: _Seconds = 0  # before the lease, while others had the GPUs
    leased_s: _Seconds = 0
    phases_s: dict[Phase, _Seconds] = {}
    is_released: bool = False


class FailedTest(msgspec.Struct, frozen=True):
    id: str
    seconds: _Seconds  # of the lease, which would not have been needed without this test
    is_known: bool  # to the run itself, from its quarantine or its history


class LeaseRecord(msgspec.Struct, frozen=True):
    """A lease away from its run, in JUnit and in the history."""

    usage: Usage
    failures: list[FailedTest] = []
    was_repeated: bool = False  # by a retry or a rerun, whose results count instead
