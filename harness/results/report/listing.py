"""Registered launches, as `list` and `partition` show them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from harness.core.records import ShardPlan
from harness.core.registration import Launch
from harness.core.tables import table


def describe_launch(launch: Launch, tests: Sequence[str], runner: str | None) -> dict[str, Any]:
    """Without a runner, the estimate is that of the slowest."""
    return {
        "id": launch.id,
        "file": launch.file,
        "variant": launch.variant.name,
        "suite": launch.registration.suite,
        "est_time": max(map(launch.est_time, [runner] if runner else launch.runners)),
        "disabled": launch.registration.disabled,
        "model": launch.model.id if launch.registration.has_model else None,
        "revision": launch.model.revision,
        "runners": list(launch.runners),
        "ranks": launch.variant.ranks,
        "items": list(tests),
    }


def partition_table(plan: ShardPlan) -> str:
    rows = (
        ["", "", test] if n else [index, f"{partition.seconds / 60:.0f}", test]
        for index, partition in enumerate(plan.partitions)
        for n, test in enumerate(partition.tests or ["(nothing)"])
    )
    return table(("shard", "minutes", "launch"), rows)


def actions_matrix(plan: ShardPlan) -> dict[str, object]:
    shared = {"runner": plan.runner, "suite": plan.selection.suite, "shards": len(plan.partitions)}
    minutes = (math.ceil(partition.seconds / 60) for partition in plan.partitions)
    return {"include": [shared | {"shard": n, "minutes": m} for n, m in enumerate(minutes)]}


def launch_table(entries: Sequence[Mapping[str, Any]]) -> str:
    rows = (
        [
            entry["id"],
            entry["suite"],
            f"disabled: {entry['disabled']}"
            if entry["disabled"] is not None
            else " ".join(entry["runners"]),
            len(entry["items"]),
            f"{entry['est_time']:g} s",
        ]
        for entry in entries
    )
    return table(("launch", "suite", "runners", "tests", "estimate"), rows)
