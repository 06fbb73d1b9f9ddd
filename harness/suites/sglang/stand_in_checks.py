"""Serve a part of a file with dummy weights. Its assertions need true ones, so ours stand in."""

import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from harness.core.check_results import CheckResults
from harness.core.errors import InputError, ServerError
from harness.core.progress import ProgressFn, prefixed
from harness.core.records import Result
from harness.core.registration import Launch
from harness.diagnose.diagnosis import diagnose_failure
from harness.engines.command import DRAFT_MODEL_FLAGS
from harness.results.history.lookup import HistoryLookup
from harness.results.history.records import Series
from harness.runtime.options import RunOptions
from harness.serving.evidence import Evidence
from harness.serving.lifecycle import serve
from harness.serving.load import apply_load, fault_in_a_batch
from harness.serving.modes.solo import why_not_solo
from harness.serving.resolved_launch import resolve
from harness.serving.solo.check import check_solo
from harness.suites.sglang.discovery.findings import FoundServer
from harness.suites.sglang.launches import as_launch, launch_on, why_not_alone
from harness.suites.sglang.parts import FilePart

STAND_IN_CHECKS = (
    "has no true weights, so `generates` and `peak_load` ran in place of the file's assertions"
)


def launches_alone(unit: FilePart, options: RunOptions) -> Iterator[Launch | str]:
    """Each launch, or why it cannot run without its file in this mode."""
    to_run, be_run = "start", "start without its file"
    if options.rehearse:
        to_run, be_run = "rehearse", "be rehearsed"
    if options.solo:
        to_run = be_run = "run solo"
    if not unit.servers:
        yield f"it has no server to {to_run}: {unit.findings.why_none or 'these tests start none'}"
    for_here = [server for server in unit.servers if options.runner.name in server.runners]
    for server in for_here or unit.servers:
        try:
            yield _launch_of(server, unit, options)
        except InputError as error:
            yield f"[{server.name}] cannot {be_run}: {error}"


def run_stand_in_checks(
    unit: FilePart, options: RunOptions, history: HistoryLookup, result: Result, say: ProgressFn
) -> None:
    """Stops at the first server that fails."""
    found, start = list(launches_alone(unit, options)), time.monotonic()
    reasons = [each for each in found if isinstance(each, str)]
    launches = [each for each in found if isinstance(each, Launch)]
    result.diagnosis, result.message, result.details = None, "", ""
    if not launches:
        result.outcome, result.message, result.incomplete = "skipped", reasons[0], None
        return
    series = Series(result.id, options.runner.name, options.mode)
    checks = CheckResults(past_values=partial(history.values, series))
    for launch in launches:
        evidence = Evidence(launch, options)
        result.attempt = evidence.attempt.folder
        result.leases.append(result.attempt)
        result.servers.append(result.attempt)
        label = launch.variant.name if len(launches) > 1 else ""
        regressions = _serve_and_check(launch, options, evidence, checks, label, say)
        if error := evidence.attempt.error:
            result.details, result.diagnosis = error, evidence.attempt.diagnosis
            break
        if regressions:
            result.details = "\n".join(regressions)
            result.diagnosis = diagnose_failure(regressions[0], options.signatures)
            evidence.record_failed_test(result.diagnosis)
            break
    run = "a solo run" if options.solo else "a rehearsal"
    result.notes = [f"{run} {STAND_IN_CHECKS}", *reasons, *checks.notes]
    result.metrics, result.message = checks.metrics, result.details.partition("\n")[0]
    result.outcome = "failed" if result.diagnosis else "passed"
    result.seconds, result.incomplete = round(time.monotonic() - start, 3), None


def _launch_of(server: FoundServer, unit: FilePart, options: RunOptions) -> Launch:
    if reason := why_not_alone(server, options.rehearse):
        raise InputError(reason)
    if not options.rehearse:
        return _full_size_launch_of(server, unit, options)
    if server.command.value(*DRAFT_MODEL_FLAGS):
        raise InputError("a separate draft model cannot be cut down")
    return as_launch(server.name, server.command, server.env, unit.registration, server.runners)


def _full_size_launch_of(server: FoundServer, unit: FilePart, options: RunOptions) -> Launch:
    runner = options.runner
    if not server.is_for(runner.name):
        raise InputError(f"it needs {' or '.join(server.runners)}, and not {runner.name}")
    launch = launch_on(runner, server, unit.registration)
    runner.nodes_for(launch.variant.ranks)  # refuses a launch that is too wide for the runner
    if options.solo and (reason := why_not_solo(resolve(launch, options))):
        raise InputError(reason)
    return launch


def _serve_and_check(
    launch: Launch,
    options: RunOptions,
    evidence: Evidence,
    checks: CheckResults,
    label: str,
    say: ProgressFn,
) -> list[str]:
    """Returns a solo run's regressions. The attempt's record has any other failure."""
    say_of_launch = prefixed(say, f"[{launch.variant.name}]  ")
    regressions = []
    with suppress(ServerError), serve(resolve(launch, options), evidence, say_of_launch) as server:
        say_of_launch("checking the peak load, and then a batch")
        if options.solo:
            regressions = check_solo(server, checks, label)
        else:
            apply_load(server)
        if fault := fault_in_a_batch(server):
            raise ServerError(fault)
        server.check_survived()
    return regressions
