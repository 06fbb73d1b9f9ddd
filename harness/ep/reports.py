"""What the ranks tell the harness: a line of JSON each in their log, from whichever node."""

import json
import os
import re
import sys
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import get_args

from harness.ep.job import Mode, Operation

_LINE = re.compile(r"\[ep\] (\w+) (\{.*\})")


@dataclass(frozen=True)
class RankProgress:
    """How many cases a rank has run at this size, whether or not they passed."""

    rank: int
    size: int
    cases: int
    soak_rounds: int


@dataclass(frozen=True)
class Mismatch:
    rank: int
    case: str
    size: int
    number: int  # of the case, at that size
    operation: Operation
    text: str
    involved: list[int]  # the ranks that took part in every wrong row


@dataclass(frozen=True)
class Timeout:
    rank: int
    case: str
    step: int  # equal on all ranks for one wait
    phase: str
    awaited: list[int]


@dataclass(frozen=True)
class Timing:
    rank: int
    mode: Mode
    operations: list[Operation]  # timed as one
    seconds: float
    rows_to: list[int]  # how many of this rank's rows go to each rank


@dataclass(frozen=True)
class Transfer:
    """A plain write from one rank to another. To itself, it is torch's copy on the device."""

    rank: int
    target: int
    bytes: int
    seconds: float


Report = RankProgress | Mismatch | Timeout | Timing | Transfer

_KINDS = {kind.__name__: kind for kind in get_args(Report)}


def tell(report: Report) -> None:
    # In one write, since the ranks share a pipe.
    line = f"[ep] {type(report).__name__} {json.dumps(asdict(report))}\n"
    os.write(sys.stdout.fileno(), line.encode())


def report_in(line: str) -> Report | None:
    with suppress(ValueError, TypeError, KeyError):
        if match := _LINE.search(line):
            report: Report = _KINDS[match[1]](**json.loads(match[2]))
            return report
    return None
