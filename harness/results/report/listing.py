"""Registered launches, as `list` and `partition` show them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from harness.core.records import ShardPlan
from harness.core.registration import Launch
from harness.core.tables import table


def describe_launch(launch: Launch, tests: Sequence[str], runner: str | None) -> dict[str, Any]:
    """Without a runner, the estimate is that of the slowest."""
    runners = [runner] if runner else launch.runners
    registration = launch.registration
    return {
        "id": launch.id,
        "file": launch.file,
        "variant": launch.variant.name,
        "suite": registration.suite,
        "est_time": max(map(launch.est_time, runners)),
        "disabled": registration.disabled,
        "model": launch.model.id if registration.has_model else None,
        "revision": launch.model.revision,
        "runners": list(launch.runners),
        "ranks": launch.variant.ranks,
        "items": list(tests),
    }


def partition_table(plan: ShardPlan) -> str:
    rows: list[Sequence[object]] = []
    for index, partition in enumerate(plan.partitions):
        first, *others = partition.tests or ["(nothing)"]
        rows.append([index, f"{partition.seconds / 60:.0f}", first])
        rows += (["", "", test] for test in others)
    return table(("shard", "minutes", "launch"), rows)


def actions_matrix(plan: ShardPlan) -> dict[str, object]:
    shared = {"runner": plan.runner, "suite": plan.selection.suite, "shards": len(plan.partitions)}
    minutes = (math.ceil(partition.seconds / 60) for partition in plan.partitions)
    return {"include": [shared | {"shard": n, "minutes": m} for n, m in enumerate(minutes)]}


def launch_table(entries: Sequence[Mapping[str, Any]]) -> str:
    rows = []
    for entry in entries:
        runners = " ".join(entry["runners"])
        if entry["disabled"] is not None:
            runners = f"disabled: {entry['disabled']}"
        estimate = f"{entry['est_time']:g} s"
        rows.append([entry["id"], entry["suite"], runners, len(entry["items"]), estimate])
    return table(("launch", "suite", "runners", "tests", "estimate"), rows)
