"""Divide a file into the smallest parts that do not need each other, and name their servers."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath

from harness.engines.server_command import ServerCommand, read_server_command
from harness.suites.sglang.discovery.findings import FoundServer, Part, TestChoice
from harness.suites.sglang.discovery.machines import Machine
from harness.suites.sglang.discovery.trace import Event, Trace

WHOLE_FILE, TOP_LEVEL, WITHOUT_SERVERS = "all", "module", "other-tests"
MAX_NAME = 100


@dataclass(frozen=True)
class _Start:
    event: Event
    command: ServerCommand
    machine: Machine

    @property
    def server(self) -> object:
        """Equal for two starts of the very same server."""
        return self.command, tuple(sorted(self.event.env.items())), self.event.is_engine


@dataclass
class _Group:
    name: str
    tests: list[str]
    starts: list[_Start] = field(default_factory=list)
    variant: str | None = None


def split(file: str, traces: Sequence[tuple[Machine, Trace]]) -> list[Part]:
    """The same parts on each of the file's machines. None, if it starts no server."""
    starts = [
        _Start(event, command, machine)
        for machine, trace in traces
        for event in trace.events
        if event.kind == "start" and (command := read_server_command(event.argv))
    ]
    if not starts:
        return []
    marked = defaultdict[str, list[str]](list)
    for event in (event for _, trace in traces for event in trace.events):
        if event.test not in marked[event.kind]:
            marked[event.kind].append(event.test)
    is_divisible = "unittest" in marked and "changes-module" not in marked
    is_divisible &= all(trace.is_complete for _, trace in traces)
    is_divisible &= all(start.event.test for start in starts)
    groups = [_Group(WHOLE_FILE, [], starts)]
    if is_divisible:
        groups = list(_groups(starts, marked))
    _name_apart(groups)
    taken: set[str] = set()
    servers = [_servers(file, group, groups, taken) for group in groups]
    if not is_divisible and len(set(map(id, servers[0]))) == 1:
        groups[0].name = servers[0][0].name
    probing = marked["probes-stopped-server"]
    return [
        _part(group, groups, found, probing) for group, found in zip(groups, servers, strict=True)
    ]


def _groups(starts: Sequence[_Start], marked: Mapping[str, list[str]]) -> Iterator[_Group]:
    started_in = [start.event.test for start in starts]
    # A test that is skipped here may run on the real machine.
    seen = dict.fromkeys(filter(None, [*started_in, *marked["test"], *marked["skip"]]))
    tests = [test for test in dict.fromkeys([*marked["test"], *seen]) if "." in test]
    without_servers = []
    for cls in dict.fromkeys(map(_class_of, seen)):
        of_class = [test for test in tests if _class_of(test) == cls]
        own = [start for start in starts if _class_of(start.event.test) == cls]
        shares_state = len(of_class) > 1 and set(of_class) & set(marked.get("changes-class", ()))
        if own and (cls in started_in or shares_state):
            yield _Group(cls, [cls, *of_class], own)
            continue
        if not own:
            without_servers += [cls, *of_class]
            continue
        for test in of_class:
            if of_test := [start for start in own if start.event.test == test]:
                yield from _groups_of_test(test, of_test, marked.get("compares-variants", ()))
            else:
                without_servers.append(test)
    if without_servers:
        yield _Group(WITHOUT_SERVERS, without_servers)


def _groups_of_test(
    test: str, starts: list[_Start], compare_variants: Sequence[str]
) -> Iterator[_Group]:
    variants = dict.fromkeys(start.event.variant for start in starts)
    if "" in variants or test in compare_variants:
        yield _Group(test, [test], starts)
        return
    for variant in variants:
        of_variant = [start for start in starts if start.event.variant == variant]
        name = _variant_name(of_variant[0].event)
        if not name and len(variants) == 1:
            name = test
        yield _Group(name or _model_name(of_variant[0]), [test], of_variant, variant)


def _name_apart(groups: Sequence[_Group]) -> None:
    """Two tests of a file may each have a variant of the same name."""
    counts, taken = Counter(_plain(group.name) for group in groups), set[str]()
    for group in groups:
        if group.variant and counts[_plain(group.name)] > 1:
            group.name = f"{group.tests[0]}+{group.name}"
        group.name = _unused(group.name, taken)


def _servers(
    file: str, group: _Group, groups: Sequence[_Group], taken: set[str]
) -> list[FoundServer]:
    """The server of each start."""
    alike = defaultdict[object, list[_Start]](list)
    for start in group.starts:
        alike[start.server].append(start)
    names = [group.name]
    if len(alike) > 1 or group.name == WHOLE_FILE:
        names = _names_of(list(alike.values()), group)
    unavailable = taken | {other.name for other in groups if other is not group}
    found = {}
    for (key, starts), name in zip(alike.items(), names, strict=False):
        first = starts[0]
        found[key] = FoundServer(
            file=file,
            name=_unused(name, unavailable),
            command=first.command,
            env=first.event.env,
            is_engine=first.event.is_engine,
            needs_a_shell=first.event.needs_a_shell,
            machines=list({start.machine.name: start.machine for start in starts}.values()),
            tests=list(dict.fromkeys(start.event.test for start in starts)),
            variant=_variant_name(first.event) or None,
        )
        taken.add(found[key].name)
    return [found[start.server] for start in group.starts]


def _names_of(servers: Sequence[Sequence[_Start]], group: _Group) -> list[str]:
    """Each by where it starts, and by as much more as tells it from the others there."""
    names = []
    for first, *_ in servers:
        where = _variant_name(first.event) or first.event.test or TOP_LEVEL
        names.append(group.name if group.variant else where)
    traits: list[Callable[[Sequence[_Start]], str]] = [
        lambda starts: starts[0].command.role,
        lambda starts: _model_name(starts[0]),
        lambda starts: "+".join(dict.fromkeys(start.machine.name for start in starts)),
    ]
    for trait in traits:
        values = defaultdict(set)
        for name, starts in zip(names, servers, strict=True):
            values[name].add(trait(starts))
        names = [
            f"{name}+{trait(starts)}" if len(values[name]) > 1 else name
            for name, starts in zip(names, servers, strict=True)
        ]
    counts, seen = Counter(names), Counter[str]()
    for index, name in enumerate(names):
        if counts[name] > 1:
            seen[name] += 1
            names[index] = f"{name}+{seen[name]}"
    return names


def _part(
    group: _Group, groups: Sequence[_Group], started: Sequence[FoundServer], probing: Sequence[str]
) -> Part:
    starts = defaultdict(list)
    for start, server in zip(group.starts, started, strict=True):
        starts[start.machine.name].append(server)
    servers = list({server.name: server for server in started}.values())
    choice = _choice(group, groups) if len(groups) > 1 else None
    return Part(
        name=group.name,
        choice=choice,
        servers=servers,
        starts=dict(starts),
        needs_real_restarts=any(not choice or test in group.tests for test in probing),
    )


def _choice(group: _Group, groups: Sequence[_Group]) -> TestChoice:
    """An unseen test goes with those that start no server, or else with the file's first part."""
    other_tests = other_variants = None
    if group is next((other for other in groups if not other.starts), groups[0]):
        other_tests = [t for other in groups for t in other.tests if t not in group.tests]
    siblings = [other for other in groups if other.variant and other.tests == group.tests]
    if siblings and group is siblings[0]:
        other_variants = [other.variant or "" for other in siblings[1:]]
    return TestChoice(group.tests, other_tests, group.variant, other_variants)


def _class_of(test: str) -> str:
    return test.partition(".")[0]


def _variant_name(event: Event) -> str:
    is_named = event.variant and PurePath(event.variant).name != PurePath(event.variant_model).name
    return event.variant if is_named else ""


def _model_name(start: _Start) -> str:
    return PurePath(start.command.model or "").name


def _plain(name: str) -> str:
    """A name is part of a folder and of a shell command."""
    name = re.sub(r"[^A-Za-z0-9+._-]+", "_", name).lstrip("+._-") or "unnamed"
    if len(name) <= MAX_NAME:
        return name
    return f"{name[: MAX_NAME - 9]}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def _unused(name: str, taken: set[str]) -> str:
    chosen, number = _plain(name), 1
    while chosen in taken:
        number += 1
        chosen = _plain(f"{name}+{number}")
    taken.add(chosen)
    return chosen
