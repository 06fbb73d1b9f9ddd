"""Read the conditions of an attempt from its folder. Any of its files may be missing."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePath

import msgspec

from harness.core.attempt_folders import (
    ATTEMPT_FILE,
    ENVIRONMENT_FILE,
    OUTPUT_LOG,
    SERVER_LOG,
    SNAPSHOT_FILE,
    VERSIONS_FILE,
    AttemptFolder,
    RecordedVariables,
)
from harness.core.change import Value
from harness.core.disaggregated import ROUTER
from harness.core.files import read_record
from harness.core.records import Attempt, Diagnosis, EngineSource, Result
from harness.engines.memory.flag_reader import canonical
from harness.engines.memory_lines import start_up_lines
from harness.engines.server_command import read_server_command
from harness.results.changes.conditions import (
    HELD_GIB,
    HOLDERS,
    OF_EACH_SERVER,
    TOKENIZER,
    Conditions,
    Facts,
    Topic,
    of_role,
    without_incidentals,
)
from harness.results.changes.server_log import LaunchSplitter
from harness.runtime.doctor.snapshot import Snapshot, is_listed, read_snapshots

_GPU_FACTS = ("mig", "compute_mode", "ecc_errors", "slowdown", "nvlinks_down", "fabric")


class _Versions(msgspec.Struct, kw_only=True):
    format: int = 1
    harness: str | None = msgspec.field(default=None, name="moe-harness")
    engine: dict[str, str] = {}
    packages: dict[str, str] | None = None
    driver: str | None = None
    cpu: dict[str, Value] = {}
    model_files: dict[str, str] = {}


def is_evidence(folder: Path) -> bool:
    return any(map(AttemptFolder(folder).has, (ATTEMPT_FILE, SNAPSHOT_FILE)))


def read_conditions(folder: Path, attempt: Attempt | None = None) -> Conditions:
    """`attempt` stands in for attempt.json if that is gone. Raises for a file that is damaged."""
    if AttemptFolder(folder).has(ATTEMPT_FILE):
        attempt = AttemptFolder(folder).read_attempt()
    conditions: Conditions = {}
    for found in _from_each_file(folder, attempt):
        for topic, facts in found.items():
            conditions[topic] = conditions.get(topic, {}) | facts
    if not attempt:
        return conditions
    add_held_memory(conditions, attempt.diagnosis)
    # The router is given only the others' addresses.
    for role in (name for name in attempt.roles if name != ROUTER):
        conditions |= of_role(role, read_conditions(folder / role), OF_EACH_SERVER)
    if attempt.roles:  # its own are those of its first role
        conditions.pop(Topic.GIVEN, None)
        conditions.pop(Topic.VARIABLES, None)
    return conditions


def join_conditions(engine: EngineSource | None, servers: Sequence[Conditions]) -> Conditions:
    """A test may start several servers. Each is then compared with the one in the same place."""
    first, *later = servers or [{}]
    conditions = _engine_conditions(engine) | first
    for number, server in enumerate(later, 2):
        conditions |= of_role(f"server {number}", server, (Topic.MODEL, *OF_EACH_SERVER))
    return conditions


def conditions_of(result: Result, out: Path, attempt: Attempt | None = None) -> Conditions:
    """`attempt` is the result's own, for the case that its evidence is gone."""
    found = [
        read_conditions(
            Path(os.path.normpath(out / name)), attempt if name == result.attempt else None
        )
        for name in result.folders
    ]
    return join_conditions(result.engine, found)


def _engine_conditions(engine: EngineSource | None) -> Conditions:
    if not engine:
        return {}
    facts: Facts = {"commit": engine.commit, "version": engine.version, "folder": engine.folder}
    return {Topic.ENGINE: facts}


def add_held_memory(conditions: Conditions, diagnosis: Diagnosis | None) -> None:
    """An OOM's message shows a process that came after the host was checked."""
    if diagnosis and isinstance(gib := diagnosis.facts.get("others_gib"), float):
        conditions.setdefault(Topic.HELD, {})[HELD_GIB] = gib


def _from_each_file(folder: Path, attempt: Attempt | None) -> Iterable[Conditions]:
    files = AttemptFolder(folder)
    logged = _from_log(folder / (SERVER_LOG if files.has(SERVER_LOG) else OUTPUT_LOG))
    logged.pop(Topic.PACKAGES, None)  # the next files know them, also of a start that failed
    if attempt and Topic.MODEL in logged:
        # Only their names, since a cache is in another place on each machine.
        paths = {"folder": logged[Topic.MODEL]["name"], TOKENIZER: logged[Topic.MODEL][TOKENIZER]}
        logged[Topic.MODEL] = {
            key: path and PurePath(str(path)).name for key, path in paths.items()
        }
    yield logged
    if files.has(SNAPSHOT_FILE):
        nodes = read_snapshots(folder)
        yield _from_snapshots(nodes)
        if not attempt:  # one of SGLang's files that ran whole
            yield {Topic.PACKAGES: _steady_facts("engine.", nodes)}
    if attempt:
        yield _from_attempt(attempt)
    if files.has(VERSIONS_FILE):
        yield _from_versions(read_record(folder / VERSIONS_FILE, _Versions))
    if files.has(ENVIRONMENT_FILE):
        variables = read_record(folder / ENVIRONMENT_FILE, RecordedVariables).variables
        yield {Topic.VARIABLES: without_incidentals(variables, "variables")}


def _from_log(log: Path) -> Conditions:
    splitter = LaunchSplitter()
    for line in start_up_lines(log):
        splitter.read(line)
    return next((launch.conditions() for launch in splitter.launches), {})


def _from_attempt(attempt: Attempt) -> Conditions:
    model: Facts = {"name": attempt.model, "draft": attempt.draft}
    model["draft revision"] = attempt.draft_revision
    found = {Topic.MODEL: model, **_engine_conditions(attempt.engine)}
    if not attempt.commands:
        return found
    model["revision"] = attempt.revision
    if not attempt.engine:  # the first release kept only this
        found[Topic.ENGINE] = {"version": attempt.engine_version}
    if command := read_server_command(attempt.commands[0]):
        flags = canonical(command.flags).items()
        given = {name[2:].replace("-", "_"): " ".join(values) or True for name, values in flags}
        found[Topic.GIVEN] = without_incidentals(given, "flags")
    return found


def _from_versions(versions: _Versions) -> Conditions:
    found: Conditions = {
        Topic.PACKAGES: {k: v for k, v in versions.engine.items() if k != "sglang"},
        Topic.DRIVER: {"version": versions.driver},
        Topic.HOST: {f"CPU {name}": value for name, value in versions.cpu.items()},
        Topic.MODEL: dict(versions.model_files),
    }
    if release := versions.engine.get("sglang"):
        found[Topic.ENGINE] = {"version": release}
    if versions.packages is not None:
        found[Topic.OTHER_PACKAGES] = {**versions.packages, "moe-harness": versions.harness}
    return found


def _from_snapshots(nodes: Sequence[Snapshot]) -> Conditions:
    names = sorted({name for node in nodes for name in node.facts if is_listed(name, "steady")})
    host = {
        name: _joined(node.facts.get(name) for node in nodes)
        for name in [*names, "shm.total_gib", "limits.open_files"]
        if not name.startswith(("env.", "engine.", "driver."))
    }
    host |= {"node": _joined(node.node for node in nodes)}
    found = {Topic.DRIVER: _steady_facts("driver.", nodes)}
    if used := [gib for gib in _of_gpus("used_gib", nodes) if isinstance(gib, int | float)]:
        found[Topic.HELD] = {HELD_GIB: max(used), HOLDERS: _joined(_of_gpus("holders", nodes))}
        host["GPU memory"] = _joined(_of_gpus("total_gib", nodes))
        host |= {f"GPU {name}": _joined(_of_gpus(name, nodes)) for name in _GPU_FACTS}
    return found | {Topic.HOST: without_incidentals(host, "host")}


def _steady_facts(prefix: str, nodes: Sequence[Snapshot]) -> Facts:
    names = {name for node in nodes for name in node.facts if name.startswith(prefix)}
    return {
        name.removeprefix(prefix): _joined(node.facts.get(name) for node in nodes)
        for name in sorted(names)
        if is_listed(name, "steady")
    }


def _of_gpus(fact: str, nodes: Sequence[Snapshot]) -> list[Value]:
    pattern = f"gpu.*.{fact}"
    return [node.facts.get(f"gpu.{n}.{fact}") for node in nodes for n in node.items_of(pattern)]


def _joined(values: Iterable[Value]) -> Value:
    """Several nodes or GPUs as one fact, whichever of them were leased."""
    distinct = {value for value in values if value is not None}
    if len(distinct) > 1:
        return ", ".join(sorted(map(str, distinct)))
    return next(iter(distinct), None)
