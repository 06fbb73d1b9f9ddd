"""Any JUnit file, as entries for the history."""

import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import TypeVar, get_args
from xml.etree.ElementTree import Element

import msgspec

from harness.core.errors import InputError
from harness.core.files import near
from harness.core.ids import bisect_solo_command
from harness.core.links import Links, is_url
from harness.core.memory_record import MEMORY_PROPERTY, LaunchMemory
from harness.core.outputs import check_not_set_aside
from harness.core.paths import project_root
from harness.core.records import (
    ENGINE_ARG,
    LIMIT_OPTIONS,
    METRIC_PREFIX,
    OPTION_PREFIX,
    EngineSource,
    Fraction,
    Mode,
)
from harness.core.secrets import hide, hide_in_id
from harness.core.usage import USAGE_PROPERTY, LeaseRecord
from harness.diagnose.diagnosis import diagnose_failure, project_signatures
from harness.results.changes.conditions import Conditions
from harness.results.changes.evidence import is_evidence, join_conditions, read_conditions
from harness.results.history.junit_xml import Case, read_cases, stated_status
from harness.results.history.records import (
    Point,
    Series,
    Status,
    StoredFailure,
    StoredResult,
    day_of,
    latest_credible_time,
    parse_time,
)
from harness.results.history.timeline import read_timeline

MAX_DETAILS = 20_000
MAX_MESSAGE = 500
MAX_VALUE = 1e100  # its square must be finite too

Record = TypeVar("Record")


@dataclass(frozen=True)
class ImportOrigin:
    """What the user says about the files. A file's own mode wins, so that modes cannot mix."""

    commit: str
    runner: str | None = None
    at: int | None = None
    mode: str | None = None
    default_at: int | None = None  # for a file that has no time
    url: str | None = None
    default_url: str | None = None  # for a file that has none


class JunitReader:
    def __init__(self, origin: ImportOrigin) -> None:
        self.warnings: list[str] = []
        self._origin = origin
        self._diagnose = cache(
            partial(diagnose_failure, signatures=project_signatures(project_root()))
        )
        self._read_timeline, self._read_evidence = cache(read_timeline), cache(self._evidence)
        self.lost_evidence: set[Path] = set()

    def read(self, path: Path) -> list[StoredResult]:
        """`path` may be a run's folder."""
        if path.is_dir():
            path /= "junit.xml"
            check_not_set_aside(path)
        cases = [(case, facts) for case, facts in read_cases(path) if not _is_blank(case)]
        try:
            entries = [self._entry(case, facts, path) for case, facts in cases]
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        if not entries:
            self.warnings.append(f"{path} holds no test")
        for n, memory in self._of_suites(cases, MEMORY_PROPERTY, list[LaunchMemory], path):
            entries[n] = entries[n]._replace(memory=memory)
        for n, leases in self._of_suites(cases, USAGE_PROPERTY, list[LeaseRecord], path):
            entries[n] = entries[n]._replace(leases=leases)
        return entries

    def _of_suites(
        self, cases: Sequence[Case], name: str, shape: type[Record], path: Path
    ) -> Iterator[tuple[int, Record]]:
        """Each suite's property of that name, with the index of the suite's first case."""
        firsts = {facts[name]: n for n, (_, facts) in [*enumerate(cases)][::-1] if facts.get(name)}
        for text, n in firsts.items():
            try:
                yield n, msgspec.json.decode(text, type=shape)
            except (msgspec.DecodeError, RecursionError) as error:
                self.warnings.append(f"{path}: left out {name}: {error}")

    def _entry(self, case: Element, facts: Mapping[str, str], path: Path) -> StoredResult:
        origin = self._origin
        if not (runner := origin.runner or facts.get("runner")):
            raise InputError("it names no runner; give --runner")
        at, mode = self._time(facts), self._mode(facts, runner)
        test = hide_in_id(facts.get("id") or _node_id(case))
        status, fault = _status(case, facts)
        failure, fingerprint = None, None
        if fault is not None:
            failure, fingerprint = self._failure(Series(test, runner, mode), fault, facts, path)
        is_flaky = facts.get("flaky") == "true" or any(c.tag.startswith("flaky") for c in case)
        point = Point(at, origin.commit, status, is_flaky, fingerprint)
        seconds, metrics = _number(case.get("time", "")) or 0.0, self._metrics(facts, test)
        series, launch = Series(test, runner, mode), facts.get("launch")
        return StoredResult(
            *(series, point, seconds, metrics, failure, launch, _fraction(facts)),
            url=origin.url or _url(facts, "ci_url"),
            default_url=origin.default_url,
            machine=facts.get("machine"),
            conditions=self._conditions(facts, path),
        )

    def _conditions(self, facts: Mapping[str, str], path: Path) -> Conditions:
        engine = None
        if folder := facts.get("engine_folder"):
            engine = EngineSource(folder, facts.get("engine_version"), facts.get("engine_commit"))
        if "evidence" not in facts:
            return join_conditions(engine, [])
        names = facts.get("servers", "").splitlines() or [facts["evidence"]]
        return join_conditions(engine, [self._read_evidence(_beside(path, name)) for name in names])

    def _evidence(self, folder: Path) -> Conditions:
        try:
            if not is_evidence(folder):
                self.lost_evidence.add(folder)
            return read_conditions(folder)
        except (InputError, OSError) as error:
            self.warnings.append(f"left out what an attempt ran with: {error}")
            return {}

    def _time(self, facts: Mapping[str, str]) -> int:
        if self._origin.at is not None:
            at = self._origin.at
        elif "timestamp" in facts:
            at = parse_time(facts["timestamp"])
        elif self._origin.default_at is not None:
            at = self._origin.default_at
        else:
            raise InputError("it has no timestamp; give --at")
        if at > latest_credible_time():
            raise InputError(f"{day_of(at)} is in the future; give the run's true time with --at")
        return at

    def _mode(self, facts: Mapping[str, str], runner: str) -> str:
        # Another tool may have a `mode` property that means something else.
        if (mode := facts.get("mode", "").lower()) in get_args(Mode):
            return mode
        if self._origin.mode:
            return self._origin.mode
        return "cpu" if runner == "cpu" else "real"

    def _metrics(self, facts: Mapping[str, str], test: str) -> dict[str, float]:
        metrics = {}
        for key, text in facts.items():
            if not key.startswith(METRIC_PREFIX):
                continue
            if (value := _number(text)) is None:
                self.warnings.append(f"{test}: left out {key}, which is no finite number")
            else:
                metrics[key.removeprefix(METRIC_PREFIX)] = value
        return metrics

    def _failure(
        self, series: Series, fault: Element, facts: Mapping[str, str], path: Path
    ) -> tuple[StoredFailure, str | None]:
        test = series.test
        details = hide(fault.text or "").strip()
        message = hide(facts.get("message") or fault.get("message") or "") or details or "failed"
        category, fingerprint = facts.get("category"), facts.get("fingerprint")
        if not fingerprint:
            text = message
            if details and " " not in message:  # one word, such as "Failed", names no cause
                text = details
            diagnosis = self._diagnose(text)
            category, fingerprint = category or diagnosis.category, diagnosis.fingerprint
        failure = StoredFailure(
            category=category or "unknown",
            message=message.strip().partition("\n")[0][:MAX_MESSAGE],
            details=details,
        )
        if len(details) > MAX_DETAILS:
            failure.details = f"...{details[-MAX_DETAILS:]}"
        notes = (facts.get(key, "") for key in ("advice", "precedent", "quarantine"))
        failure.notes = [note for note in map(hide, notes) if note not in details]
        failure.changes = hide(facts.get("changes", "")).splitlines()
        failure.links = Links(*(_url(facts, f"{name}_url") for name in Links.__struct_fields__))
        if "evidence" in facts:
            folder = _beside(path, facts["evidence"])
            failure.evidence, failure.timeline = str(near(folder)), self._read_timeline(folder)
            if series.mode == "solo" and category == "performance":
                launch = facts.get("launch", test)
                failure.commands.append(bisect_solo_command(launch, series.runner))
            elif "mem_fraction_source" in facts:  # so the harness started the server
                failure.commands.append(shlex.join(["moe-harness", "repro", failure.evidence]))
        if "id" in facts:
            failure.commands.append(shlex.join([*_run_command(series), *_options(facts)]))
        elif ".py" in test:
            failure.commands.append(shlex.join(["pytest", test]))
        return failure, fingerprint


def _beside(junit: Path, folder: str) -> Path:
    return Path(os.path.normpath(junit.parent / folder))


def _url(facts: Mapping[str, str], name: str) -> str | None:
    url = hide(facts.get(name, "")).strip()
    return url if is_url(url) else None


def _run_command(series: Series) -> list[str]:
    options = {"rehearsal": ["--rehearse"], "solo": ["--solo", "--runner", series.runner]}
    return ["moe-harness", "run", series.test, *options.get(series.mode, [])]


def _options(facts: Mapping[str, str]) -> list[str]:
    words = (hide(word) for name, word in facts.items() if name.startswith(OPTION_PREFIX))
    return [word for word in words if word.partition("=")[0] in (ENGINE_ARG, *LIMIT_OPTIONS)]


def _fraction(facts: Mapping[str, str]) -> str | None:
    if not (source := facts.get("mem_fraction_source")):
        return None
    return str(Fraction(_number(facts.get("mem_fraction_static", "")), source))


def _status(case: Element, facts: Mapping[str, str]) -> tuple[Status, Element | None]:
    for tag in ("failure", "error"):
        if (fault := case.find(tag)) is not None:
            # Only our own files blame the machine. Another tool's <error> is a failed fixture.
            if facts.get("outcome") == "error":
                return Status.ERROR, fault
            return Status.FAILED, fault
    if (skip := case.find("skipped")) is not None:
        if facts.get("outcome") == "quarantined":
            return Status.FAILED, skip
        return Status.SKIPPED, None
    status = stated_status(case)
    if status in (Status.FAILED, Status.ERROR):
        return status, Element("failure", message=f"its status is {status.name.lower()}")
    return status, None


def _is_blank(case: Element) -> bool:
    """pytest writes an empty case for the test that Ctrl-C interrupted."""
    has_verdict = any(child.tag in ("failure", "error", "skipped") for child in case)
    return set(case.attrib) <= {"time"} and not has_verdict


def _node_id(case: Element) -> str:
    """Undo pytest's naming, so that a test has one id whoever wrote the file."""
    owner, name = case.get("classname", ""), case.get("name", "")
    if not name:
        raise InputError("a <testcase> has no name")
    if not owner and case.find("error[@message='collection failure']") is not None:
        return name.replace(".", "/") + ".py"
    if not owner:
        return name
    parts = owner.split(".")
    modules = [
        n for n, part in enumerate(parts, 1) if part.startswith("test_") or part.endswith("_test")
    ]
    if not modules or "/" in owner:  # as in a Go package's path
        return f"{owner}::{name}"
    return "::".join(["/".join(parts[: modules[-1]]) + ".py", *parts[modules[-1] :], name])


def _number(text: str) -> float | None:
    try:
        value = float(text)
    except ValueError:
        return None
    return value if abs(value) < MAX_VALUE else None
