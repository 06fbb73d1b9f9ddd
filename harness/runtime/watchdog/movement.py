"""Whether a silent job moves from function to function, or stays where it is."""

import re
import sys
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import PurePath

from harness.runtime.watchdog.roster import Member
from harness.runtime.watchdog.stacks import NoStackError, Stack, thread_stacks
from harness.runtime.watchdog.suspects import COLLECTIVE

# One look can catch a loop that only waits in a helper of its own, so it takes two.
LOOKS_TO_CONFIRM = 2

Places = dict[str, str]  # where the threads of each process are

# Movement inside these is no progress. An idle SGLang rank spins in its event loop.
_WAITING = re.compile(r"(^|_)(wait|poll|sleep|spin|heartbeat|event_loop)")


def locate(members: Iterable[Member]) -> Places:
    def place_of(member: Member) -> str:
        with suppress(NoStackError):
            return "|".join(sorted(map(_place, thread_stacks(member.pid))))
        return ""

    pythons = [member for member in members if member.is_python]
    with ThreadPoolExecutor(max_workers=16) as pool:
        places = zip(map(str, pythons), pool.map(place_of, pythons), strict=True)
        return {name: place for name, place in places if place}


class Movement:
    """Covers one period without progress."""

    def __init__(self) -> None:
        self._first: Places = {}
        self._looks_elsewhere: dict[str, int] = {}

    def has_moved(self, places: Mapping[str, str]) -> bool:
        for name, place in places.items():
            if self._first.setdefault(name, place) != place:
                self._looks_elsewhere[name] = self._looks_elsewhere.get(name, 0) + 1
        return max(self._looks_elsewhere.values(), default=0) >= LOOKS_TO_CONFIRM


def _place(stack: Stack) -> str:
    """The program's own functions, from the outermost to the one that waits."""
    functions = []
    for frame in reversed(stack):
        if _WAITING.search(frame.function) or COLLECTIVE.search(str(frame)):
            break
        package = PurePath(frame.file or "<").parts[0].removesuffix(".py")
        if package not in sys.stdlib_module_names and not frame.function.endswith("comp>"):
            functions.append(f"{frame.function} ({frame.file})")
    return " ".join(functions)
