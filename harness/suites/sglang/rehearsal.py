"""Rehearse the servers of a part of a file. Its assertions need true weights, so ours stand in."""

import time
from collections.abc import Iterator
from contextlib import suppress

from harness.core.errors import InputError, ServerError
from harness.core.progress import ProgressFn
from harness.core.records import Result
from harness.core.registration import Launch
from harness.engines.command import DRAFT_MODEL_FLAGS
from harness.runtime.options import RunOptions
from harness.serving.evidence import Evidence
from harness.serving.lifecycle import serve
from harness.serving.load import apply_load, fault_in_a_batch
from harness.serving.resolved_launch import resolve
from harness.suites.sglang.discovery.findings import FoundServer
from harness.suites.sglang.launches import as_launch, why_not_alone
from harness.suites.sglang.parts import FilePart

STAND_IN_CHECKS = (
    "a rehearsal has no true weights, "
    "so `generates` and `peak_load` ran in place of the file's assertions"
)


def launches_to_rehearse(unit: FilePart, options: RunOptions) -> Iterator[Launch | str]:
    """Each launch, or why it cannot be rehearsed."""
    if not unit.servers:
        yield f"it has no server to rehearse: {unit.findings.why_none or 'these tests start none'}"
    for_here = [server for server in unit.servers if options.runner.name in server.runners]
    for server in for_here or unit.servers:
        try:
            yield _launch_of(server, unit)
        except InputError as error:
            yield f"[{server.name}] cannot be rehearsed: {error}"


def rehearse(unit: FilePart, options: RunOptions, result: Result, say: ProgressFn) -> None:
    """Stops at the first server that fails."""
    found, start = list(launches_to_rehearse(unit, options)), time.monotonic()
    reasons = [each for each in found if isinstance(each, str)]
    launches = [each for each in found if isinstance(each, Launch)]
    result.diagnosis, result.message, result.details = None, "", ""
    if not launches:
        result.outcome, result.message, result.incomplete = "skipped", reasons[0], None
        return
    result.notes = [STAND_IN_CHECKS, *reasons]
    for launch in launches:
        evidence = Evidence(launch, options)
        result.attempt = evidence.attempt.folder
        _serve_and_check(launch, options, evidence, say)
        if error := evidence.attempt.error:
            result.message, result.details = error.partition("\n")[0], error
            result.diagnosis = evidence.attempt.diagnosis
            break
    result.outcome = "failed" if result.diagnosis else "passed"
    result.seconds, result.incomplete = round(time.monotonic() - start, 3), None


def _launch_of(server: FoundServer, unit: FilePart) -> Launch:
    if reason := why_not_alone(server):
        raise InputError(reason)
    if server.command.value(*DRAFT_MODEL_FLAGS):
        raise InputError("a separate draft model cannot be cut down")
    return as_launch(server.name, server.command, server.env, unit.registration, server.runners)


def _serve_and_check(
    launch: Launch, options: RunOptions, evidence: Evidence, say: ProgressFn
) -> None:
    def say_of_launch(message: str) -> None:
        say(f"[{launch.variant.name}]  {message}")

    # The attempt's record has the failure.
    with suppress(ServerError), serve(resolve(launch, options), evidence, say_of_launch) as server:
        say_of_launch("checking a batch, and then the peak load")
        if fault := fault_in_a_batch(server):
            raise ServerError(fault)
        apply_load(server)
        server.check_survived()
