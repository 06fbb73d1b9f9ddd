"""Put the differences in order, by what the failure itself says."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from harness.core.change import Change
from harness.core.records import Diagnosis
from harness.core.secrets import hide_within
from harness.results.changes.conditions import (
    OF_EACH_SERVER,
    Conditions,
    by_role,
    is_among,
    knowledge,
)
from harness.results.changes.differences import ConditionPair, Difference, Likelihood

LIKELIEST = 3
# Added to a likelihood.
NAMED_BY_THE_FAILURE = 25
RELATED_TO_THE_FAILURE = 12
IN_THE_FAILED_ROLE = 1


class Symptom(NamedTuple):
    category: str = "none"
    text: str = ""
    role: str | None = None

    @classmethod
    def of(cls, diagnosis: Diagnosis | None) -> "Symptom":
        if not diagnosis:
            return cls()
        text = "\n".join([diagnosis.summary, *(quote.text for quote in diagnosis.evidence)])
        return cls(diagnosis.category, text, diagnosis.role)


def likeliest_changes(before: Conditions, after: Conditions, symptom: Symptom) -> list[Change]:
    return [change for _, change in scored_changes(before, after, symptom)[:LIKELIEST]]


def scored_changes(
    before: Conditions, after: Conditions, symptom: Symptom
) -> list[tuple[int, Change]]:
    """The likeliest cause first."""
    scored = [(_score(each, symptom), each.change) for each in _differences(before, after)]
    return sorted(scored, key=lambda pair: -pair[0])


def _differences(before: Conditions, after: Conditions) -> Iterator[Difference]:
    # Filtered now, since in a Change a value no longer stands under its name.
    old, new = by_role(hide_within(before)), by_role(hide_within(after))
    wholes = old.pop("", {}), new.pop("", {})
    shared = ConditionPair(*wholes).differences()
    yield from shared
    # What all servers have in common may explain the flags and the memory of each.
    old_common, new_common = (
        {topic: facts for topic, facts in whole.items() if topic not in OF_EACH_SERVER}
        for whole in wholes
    )
    for role in filter(old.__contains__, new):
        for each in ConditionPair(old_common | old[role], new_common | new[role]).differences():
            if each not in shared:
                yield Difference(replace(each.change, role=role), each.likelihood)


def _score(difference: Difference, symptom: Symptom) -> int:
    change, score = difference.change, int(difference.likelihood)
    if _is_named(change, symptom.text):
        score += NAMED_BY_THE_FAILURE
    for related in knowledge()["related"]:
        is_related = is_among(f"{change.kind}:{change.name}", tuple(related["changes"]))
        if is_related and symptom.category in related["categories"]:
            score += RELATED_TO_THE_FAILURE
    if difference.likelihood == Likelihood.DERIVED_FLAG:  # never above what it may follow from
        score = min(score, Likelihood.VARIABLE - 2)
    if change.role and change.role == symptom.role:
        score += IN_THE_FAILED_ROLE
    return score


def _is_named(change: Change, text: str) -> bool:
    # A flag such as `device` is an ordinary word too.
    is_distinct = change.kind in ("package", "variable") or "_" in change.name
    if not is_distinct or change.name == "python":
        return False
    pattern = "[-_]".join(map(re.escape, re.split("[-_]", change.name)))
    return bool(re.search(rf"(?<!\w){pattern}(?![\w-])", text))
