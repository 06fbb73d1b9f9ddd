"""Registered launches, as `list` and `partition` show them."""

import math
import shlex
import shutil
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from harness.core.records import ShardPlan
from harness.core.registration import Launch
from harness.core.tables import table

# Where the output is no terminal.
DEFAULT_COLUMNS = 120
# More files than this for one reason are counted, not named.
MAX_NAMED_FILES = 20


def describe_launch(
    launch: Launch, tests: Sequence[str], runner: str | None, chosen_suites: Sequence[str]
) -> dict[str, Any]:
    """Without a runner, the estimate is that of the slowest."""
    runners = [runner] if runner else launch.runners
    registration = launch.registration
    # Programs read `suite` as one name, and expect one that they asked for.
    suites = [name for name in registration.suites if name in chosen_suites] or registration.suites
    return {
        "id": launch.id,
        "file": launch.file,
        "variant": launch.variant.name,
        "suite": suites[0],
        "suites": registration.suites,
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
        rows.append(
            [entry["id"], ",".join(entry["suites"]), runners, len(entry["items"]), estimate]
        )
    if max((len(str(cell)) for row in rows for cell in row), default=0) < _columns():
        text = table(("launch", "suite", "runners", "tests", "estimate"), rows)
        if max(map(len, text.splitlines())) <= _columns():
            return text
    return "\n".join(_by_suite(entries))


def server_listing(launches: Sequence[Mapping[str, Any]], whole: Mapping[str, str]) -> str:
    """`whole` has the reason for each file in which no launch was found."""
    lines, file = [], None
    for launch in launches:
        if launch["file"] != file:
            lines += ["", file := launch["file"]]
        facts = [launch["model"], f"{launch['gpus']} GPU(s)", " or ".join(launch["runners"])]
        if launch["role"] != "plain":
            facts.insert(0, launch["role"])
        if launch["engine"]:
            facts.insert(0, "Engine")
        variables = [f"{name}={value}" for name, value in launch["env"].items()]
        lines.append(f"  {launch['id'].removeprefix(launch['file'])}")
        lines += _wrapped(", ".join(filter(None, facts)), 4)
        lines += _wrapped(shlex.join([*variables, *launch["args"]]), 4)
    by_reason = defaultdict(list)
    for name, reason in whole.items():
        by_reason[reason].append(name)
    for reason, files in by_reason.items():
        lines += ["", *_wrapped(f"no launch in {len(files)} file(s): {reason}", 0)]
        if len(files) <= MAX_NAMED_FILES:
            lines += (f"  {name}" for name in files)
    return "\n".join(lines).lstrip("\n")


def _by_suite(entries: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    """For a table that would be too wide. An id is never wrapped, so that it can be copied."""
    groups = defaultdict(list)
    for entry in entries:
        groups[",".join(entry["suites"]), " ".join(entry["runners"])].append(entry)
    for (suite, runners), group in groups.items():
        yield from _wrapped(f"suite {suite} on {runners}" if runners else f"suite {suite}", 0)
        for entry in group:
            line, estimate = f"  {entry['id']}", f"  {entry['est_time']:g} s"
            if len(line + estimate) <= _columns():
                yield line + estimate
            else:
                yield from (line, f"  {estimate}")
            if entry["disabled"] is not None:
                yield from _wrapped(f"disabled: {entry['disabled']}", 4)
        yield ""


def _wrapped(text: str, indent: int) -> list[str]:
    margin = " " * indent
    return textwrap.wrap(
        text, _columns(), initial_indent=margin, subsequent_indent=margin, break_on_hyphens=False
    )


def _columns() -> int:
    return shutil.get_terminal_size((DEFAULT_COLUMNS, 0)).columns
