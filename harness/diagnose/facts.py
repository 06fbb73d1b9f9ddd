"""Parse numbers and names out of a message, and fill them into advice."""

import math
import re
from collections.abc import Mapping

Fact = int | float | str

# Under this much free memory SGLang 0.5.16 and 0.5.17 turn their prefill graphs off.
SAFE_HEADROOM_GIB = 4

_SIZE = re.compile(r"(-?[\d.]+) ?([KMGT]?)", re.IGNORECASE)
_PLACEHOLDER = re.compile(r"\{(\w+)\}")


def parse_fact(name: str, text: str) -> Fact:
    """A name that ends in _gib takes a size in any unit. Every engine's GB is a GiB."""
    try:
        if name.endswith("_gib") and (size := _SIZE.match(text)):
            gib = float(size[1]) * 1024 ** (" KMGT".index(size[2].upper() or " ") - 3)
            return float(f"{gib:.6g}")
        if re.fullmatch(r"-?\d{1,18}(\.\d+)?(e-\d+)?", text) and name != "detail":
            if text.lstrip("-").isdigit():
                return int(text)
            return float(text)
    except ValueError:
        pass
    return text.strip()[:300]


def derive_facts(facts: Mapping[str, Fact]) -> dict[str, Fact]:
    """What follows from an out-of-memory message's numbers."""
    numbers = {name: value for name, value in facts.items() if not isinstance(value, str)}
    derived: dict[str, Fact] = {}
    if {"total_gib", "free_gib", "requested_gib"} <= numbers.keys() and numbers["total_gib"] > 0:
        total, free = numbers["total_gib"], numbers["free_gib"]
        shortfall = max(numbers["requested_gib"] - free, 0) + SAFE_HEADROOM_GIB
        lower = math.floor((numbers.get("mem_fraction_static", 0) - shortfall / total) * 100) / 100
        if lower > 0:
            derived["suggested_fraction"] = lower
        if (others := total - free - numbers.get("process_gib", total)) > total / 10:
            derived["others_gib"] = round(others, 2)
    return derived


def fill(template: str, facts: Mapping[str, Fact]) -> str | None:
    """None if the template needs a fact that the log did not give."""
    if not set(_PLACEHOLDER.findall(template)) <= facts.keys():
        return None
    return _PLACEHOLDER.sub(lambda name: _show(name[1], facts[name[1]]), template)


def _show(name: str, value: Fact) -> str:
    if isinstance(value, str) or not name.endswith("_gib"):
        return str(value)
    if abs(value) >= 1:
        return f"{value:.2f} GiB"
    return f"{value * 1024:.4g} MiB"
