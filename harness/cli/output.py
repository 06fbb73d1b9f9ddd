import json
from collections.abc import Callable


def declare_json(add: Callable[..., object]) -> None:
    add("--json", action="store_true", help="print one JSON object")


def print_json(value: object) -> None:
    import msgspec

    print(json.dumps(msgspec.to_builtins(value), indent=2))
