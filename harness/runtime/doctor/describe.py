"""Snapshots and findings as text."""

import itertools
from collections.abc import Iterator, Sequence

from harness.runtime.doctor.judge import HostFinding
from harness.runtime.doctor.snapshot import Snapshot

_ENGINE = {"sglang": "SGLang", "torch": "torch", "cuda": "CUDA", "nccl": "NCCL"}
_ENGINE |= {"nvshmem": "NVSHMEM", "deepep": "DeepEP"}


def describe_examination(snapshots: Sequence[Snapshot], findings: Sequence[HostFinding]) -> str:
    has_nodes = len(snapshots) > 1
    parts = list(map(_describe_node, snapshots))
    known = [finding for finding in findings if finding.severity != "unknown"]
    parts += describe_findings(known, has_nodes)
    unchecked: dict[str, dict[str, None]] = {}
    for finding in (finding for finding in findings if finding.severity == "unknown"):
        why = finding.message
        if has_nodes:
            why += f" on {finding.node}"
        unchecked.setdefault(why, {})[finding.id] = None
    if unchecked:
        parts.append(
            "\n".join(f"unknown: {', '.join(ids)}: {why}" for why, ids in unchecked.items())
        )
    errors, warnings, unknown = (
        len({finding.id for finding in findings if finding.severity == severity})
        for severity in ("error", "warning", "unknown")
    )
    return "\n\n".join([*parts, f"{errors} error(s), {warnings} warning(s), {unknown} unknown"])


def describe_findings(findings: Sequence[HostFinding], has_nodes: bool) -> Iterator[str]:
    """A paragraph for each rule, however many GPUs and nodes break it."""
    for _, group in itertools.groupby(findings, lambda finding: finding.id):
        of_rule, lines = list(group), []
        for finding in of_rule:
            lines.append(f"{finding.severity}: {headline(finding, has_nodes)}")
            lines += [f"  {line}" for line in finding.evidence]
        first = of_rule[0]
        launches = dict.fromkeys(" + ".join(finding.affects) for finding in of_rule)
        affects = ", or ".join(launches) or "every launch"
        about = f"cause {first.certainty}; affects {affects}; source: {first.source}"
        yield "\n".join([*lines, f"  {first.remedy}", f"  ({about})"])


def headline(finding: HostFinding, has_nodes: bool) -> str:
    if has_nodes and finding.node:
        return f"{finding.id} on {finding.node}: {finding.message}"
    return f"{finding.id}: {finding.message}"


def _describe_node(snapshot: Snapshot) -> str:
    facts, show = snapshot.facts, snapshot.show
    gpus = f"GPUs: {show('gpus.count')}"
    if "gpus.model" in facts:
        gpus += f" x {facts['gpus.model']}"
    packages = [f"{n} {facts[f'engine.{k}']}" for k, n in _ENGINE.items() if f"engine.{k}" in facts]
    lines = [
        f"{gpus}; driver: {show('driver.version')}",
        f"engine: {', '.join(packages) or show('engine.sglang')}",
        f"active RDMA ports: {show('rdma.active_ports')}; libmlx5: {show('libmlx5.version')}",
    ]
    heading = snapshot.node
    if "runner.name" in facts:
        heading += f", as {facts['runner.name']}"
    return "\n  ".join([heading, *lines])
