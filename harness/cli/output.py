import json
import sys
from collections.abc import Callable

from harness.core.secrets import hide_within


def declare_json(add: Callable[..., object]) -> None:
    add("--json", action="store_true", help="print one JSON object")


def print_json(value: object, indent: int | None = 2) -> None:
    import msgspec

    # Filtered as data and not as text, so that it stays JSON.
    text = json.dumps(hide_within(msgspec.to_builtins(value)), indent=indent)
    print(text, file=getattr(sys.stdout, "unfiltered", sys.stdout))
