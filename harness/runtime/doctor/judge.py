"""From snapshots and rules to findings. A pure function."""

from collections.abc import Collection, Iterator, Sequence
from fnmatch import fnmatchcase

import msgspec

from harness.runtime.doctor.condition import fill
from harness.runtime.doctor.rule import TRANSFER_BACKENDS, Certainty, HostRule, Trait
from harness.runtime.doctor.snapshot import Snapshot, Unknown, is_listed

SEVERITIES = ("error", "warning", "info", "unknown")


class HostFinding(msgspec.Struct, kw_only=True):
    id: str
    severity: str  # its rule's, or `unknown` if the facts to judge by are missing
    message: str
    node: str | None  # None if it is about the nodes together
    evidence: list[str]
    remedy: str
    source: str
    certainty: Certainty
    affects: list[Trait]
    explains: list[str]

    def concerns(self, traits: Collection[Trait]) -> bool:
        return all(trait in traits for trait in self.affects)


def judge(snapshots: Sequence[Snapshot], rules: Sequence[HostRule]) -> list[HostFinding]:
    """The worst first."""
    of_one = [rule for rule in rules if not rule.differs]
    findings = [
        weighed
        for rule in of_one
        for snapshot in snapshots
        for finding in _apply(rule, snapshot)
        if (weighed := _weigh_transfer(finding, snapshot))
    ]
    findings += _disagreements(snapshots, [rule for rule in rules if rule.differs])
    return sorted(findings, key=lambda finding: SEVERITIES.index(finding.severity))


def _apply(rule: HostRule, snapshot: Snapshot) -> Iterator[HostFinding]:
    named = [name for condition in rule.conditions for name in condition.facts]
    # With no item, `*` stays: that fact is absent, or unknown with its whole probe.
    items = [item for name in named if "*" in name for item in snapshot.items_of(name)] or ["*"]
    for item in dict.fromkeys(items):
        verdict = _verdict(rule, snapshot, item)
        if isinstance(verdict, Unknown):
            yield _finding(rule, snapshot, item, [], severity="unknown", message=verdict.why)
        elif verdict:
            names = dict.fromkeys(name.replace("*", item) for name in (*named, *rule.show))
            evidence = [f"{n} = {snapshot.show(n)}" for n in names if snapshot.get(n) is not None]
            yield _finding(rule, snapshot, item, evidence)


def _weigh_transfer(finding: HostFinding, snapshot: Snapshot) -> HostFinding | None:
    """Most hosts never move a KV cache, and are healthy whatever would stop one."""
    backends = set(finding.affects).intersection(TRANSFER_BACKENDS)
    traits = snapshot.launch_traits()
    if traits is not None:
        return finding if backends.issubset(traits) else None
    if backends and finding.severity == "error":
        return msgspec.structs.replace(finding, severity="warning")
    return finding


def _verdict(rule: HostRule, snapshot: Snapshot, item: str) -> bool | Unknown:
    answers = [condition.holds(snapshot, item) for condition in rule.conditions]
    if False in answers or any(c.holds(snapshot, item) is True for c in rule.exceptions):
        return False
    return next((answer for answer in answers if isinstance(answer, Unknown)), True)


def _disagreements(
    snapshots: Sequence[Snapshot], rules: Sequence[HostRule]
) -> Iterator[HostFinding]:
    """Each fact goes to the first rule that names it, and to `*` last."""
    names = dict.fromkeys(name for snapshot in snapshots for name in snapshot.names())
    steady = (n for n in names if is_listed(n, "steady") and not is_listed(n, "local"))
    unequal = [name for name in steady if _is_unequal(name, snapshots)]
    for rule in sorted(rules, key=lambda rule: "*" in rule.differs):
        own = [name for name in unequal if any(fnmatchcase(name, p) for p in rule.differs)]
        if own and any(_verdict(rule, snapshot, "*") is True for snapshot in snapshots):
            unequal = [name for name in unequal if name not in own]
            evidence = [f"{name} = {_by_node(name, snapshots)}" for name in own]
            message = f"{rule.message}: {', '.join(own)}"
            yield _finding(rule, snapshots[0], "*", evidence, node=None, message=message)


def _is_unequal(name: str, snapshots: Sequence[Snapshot]) -> bool:
    """A node that could not tell disagrees with nobody."""
    values = [snapshot.get(name) for snapshot in snapshots]
    return len({value for value in values if not isinstance(value, Unknown)}) > 1


def _by_node(name: str, snapshots: Sequence[Snapshot]) -> str:
    nodes: dict[str, list[str]] = {}
    for snapshot in snapshots:
        nodes.setdefault(snapshot.show(name), []).append(snapshot.node)
    return "; ".join(f"{value} on {', '.join(names)}" for value, names in nodes.items())


def _affected(rule: HostRule, item: str) -> list[Trait]:
    """A rule about `transfer.*` affects the launches whose back end the `*` stands for."""
    if not any(condition.fact.startswith("transfer.*") for condition in rule.conditions):
        return rule.affects
    return [*rule.affects, *(backend for backend in TRANSFER_BACKENDS if backend == item)]


def _finding(
    rule: HostRule, snapshot: Snapshot, item: str, evidence: list[str], **changes: object
) -> HostFinding:
    finding = HostFinding(
        id=rule.id,
        severity=rule.severity,
        message=fill(rule.message, snapshot, item),
        node=snapshot.node,
        evidence=evidence,
        remedy=fill(rule.remedy, snapshot, item),
        source=rule.source,
        certainty=rule.certainty,
        affects=_affected(rule, item),
        explains=rule.explains,
    )
    return msgspec.structs.replace(finding, **changes)
