"""How two machines differ, by their versions.json."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

UNKNOWN = "unknown"


def describe_host(versions: Mapping[str, Any]) -> dict[str, str]:
    host = {}
    with suppress(KeyError, TypeError, ValueError):  # the file is only a guide
        host["GPUs"] = "none" if versions["gpus"] == [] else UNKNOWN
        if gpus := versions["gpus"]:
            host["GPUs"] = f"{len(gpus)} x {gpus[0]['name']}"
            host["GPU memory"] = f"{gpus[0]['total_gib']:.0f} GiB"
            host["driver"] = versions["driver"]
        host |= {**versions["engine"], "system": versions["system"]}
    return {name: str(value) for name, value in host.items()}


def differences(original: Mapping[str, str], here: Mapping[str, str]) -> list[tuple[str, str, str]]:
    """Name, original and here. A log tells little, so the main facts are shown even if unknown."""
    names = dict.fromkeys([*(n for n in ("GPUs", "driver", "sglang") if n in here), *original])
    rows = ((name, original.get(name, UNKNOWN), here.get(name, "none")) for name in names)
    return [row for row in rows if row[1] != row[2]]
