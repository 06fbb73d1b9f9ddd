"""The units in which SGLang's files are selected, sharded, run and reported."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from harness.core.errors import InputError, suggest
from harness.runtime.options import RunOptions
from harness.suites.sglang.discovery.findings import FileFindings, FoundServer, Part
from harness.suites.sglang.registration import FileRegistration

# Of the time of one server's tests.
SHARE_WITHOUT_A_SERVER = 0.1


@dataclass(frozen=True)
class FilePart:
    """One part of a file, or with no `part` the whole file, as a black box."""

    registration: FileRegistration
    findings: FileFindings = field(default_factory=FileFindings)
    part: Part | None = None
    servers: Sequence[FoundServer] = ()  # those of the part that were selected

    @property
    def file(self) -> str:
        return self.registration.file

    @property
    def id(self) -> str:
        if not self.part:
            return self.file
        return f"{self.file}[{self.part.name}]"

    def share_on(self, runner: str | None) -> float:
        """Of its file's time."""
        if not self.part:
            return 1
        if not any(runner in part.starts for part in self.findings.parts):
            runner = None
        total = sum(_weight(part, runner) for part in self.findings.parts)
        return _weight(self.part, runner) / total

    def why_too_large(self, options: RunOptions) -> str:
        """Empty if it may run. Its file gets every GPU that is visible, whatever the profile."""
        runner, visible = options.runner, len(options.gpus)
        servers = [server for server in self.servers if server.command.gpus]
        if not servers or any(_may_run(server, options) for server in servers):
            return ""
        smallest = min(servers, key=lambda server: server.command.gpus)
        needs = f"{smallest.command.gpus} GPUs of {' or '.join(smallest.runners)}"
        advice = "--rehearse or --solo" if visible else "--dry-run"
        return f"needs {needs}, and this is {runner.name} with {visible}; try {advice}"


def _may_run(server: FoundServer, options: RunOptions) -> bool:
    command = server.command
    if server.is_for(options.runner.name) or command.gpus <= max(len(options.gpus), 1):
        return True
    # SGLang falls back on the CPU, where ranks need no GPU. The harm would be a vast download.
    is_on_disk = (command.model or "").startswith(("/", ".", "~"))
    is_meant_for_cpu = options.is_runner_named or is_on_disk
    return command.value("--device") == "cpu" or (options.runner.is_cpu and is_meant_for_cpu)


def select_parts(
    registration: FileRegistration,
    findings: FileFindings,
    selectors: Sequence[str],
    variants: Sequence[str],
) -> list[FilePart]:
    """A selector must name something in the file. A variant need not."""
    for selector in selectors:
        _check_names_something(selector, registration.file, findings)
    if not findings.parts:
        return [] if variants else [FilePart(registration, findings)]
    selected = []
    for part in findings.parts:
        servers = list(part.servers)
        # An id means only its own launch, even if a class or a variant has the same name.
        of_others = _ids_in(findings.parts) - _ids_in([part])
        if selectors and not (own := [name for name in selectors if name not in of_others]):
            continue
        for names in filter(None, (selectors and own, variants)):
            if not any(name in _names_of_part(part) for name in names):
                servers = [s for s in servers if any(name in _names_of(s) for name in names)]
                if not servers:
                    break
        else:
            selected.append(FilePart(registration, findings, part, servers))
    return selected


def _check_names_something(selector: str, file: str, findings: FileFindings) -> None:
    if not findings.parts:
        raise InputError(f"{file} has no [{selector}], and must run whole: {findings.why_none}")
    known = {name for part in findings.parts for name in _names_of_part(part)}
    known |= {name for server in findings.servers for name in _names_of(server)}
    if selector not in known:
        names = {part.name for part in findings.parts} | {s.name for s in findings.servers}
        raise InputError(f"{file} has no launch [{selector}]; {suggest(selector, names)}")


def _ids_in(parts: Sequence[Part]) -> set[str]:
    return {name for part in parts for name in (part.name, *(s.name for s in part.servers))}


def _names_of_part(part: Part) -> set[str]:
    tests = part.choice.tests if part.choice else ()
    return {part.name, *tests, *(test.partition(".")[0] for test in tests)}


def _names_of(server: FoundServer) -> set[str]:
    classes = (test.partition(".")[0] for test in server.tests)
    return {server.name, server.variant or server.name, *server.tests, *classes}


def _weight(part: Part, runner: str | None) -> float:
    here = (server for server in part.servers if runner in (None, *server.runners))
    # Prefill, decode and router start side by side, and count as one.
    count = sum(server.command.role in ("plain", "decode") for server in here)
    return count or SHARE_WITHOUT_A_SERVER
