"""One `ep check` or `ep bench`, from request to verdict."""

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from harness.core.attempt_folders import EP_FILE, NOTES_FILE, AttemptFolder, writing_evidence_to
from harness.core.progress import ProgressFn
from harness.diagnose.diagnosis import diagnose_files
from harness.ep.arrangement import EpRequest, arrange
from harness.ep.blame import describe_mismatches
from harness.ep.execution import execute
from harness.ep.interpreter import find_interpreter
from harness.ep.outcome import EpOutcome, tally
from harness.ep.rates import describe_slowness, measure
from harness.ep.reports import Mismatch, Timeout, Timing, Transfer
from harness.ep.rerun import command_for
from harness.ep.site import survey
from harness.runtime.doctor.explain import notes_from_evidence
from harness.runtime.options import RunOptions
from harness.runtime.watchdog.failure_analysis import Verdict, add_note


def run_trial(
    task: Literal["check", "bench"],
    request: EpRequest,
    options: RunOptions,
    parent: Path,
    say: ProgressFn,
    on_folder: Callable[[Path], None] = lambda folder: None,
) -> EpOutcome:
    started = time.monotonic()
    site, options = survey(options, say)
    job, runner = arrange(task, request, site), options.runner
    python = find_interpreter(job.backend, options, say)
    files = AttemptFolder.create(parent)
    on_folder(folder := files.path)
    reports, verdict, devices, host_warnings = execute(job, python, options, folder, say)

    mismatches = [report for report in reports if isinstance(report, Mismatch)]
    tallies = []
    if task == "check":
        tallies = tally(job, reports)
    timings = [report for report in reports if isinstance(report, Timing)]
    transfers = [report for report in reports if isinstance(report, Transfer)]
    rates, complaint = None, None
    if not verdict:
        if mismatches:
            complaint = describe_mismatches(mismatches)
        elif any(t.run < t.planned for t in tallies) or not (tallies or (timings and transfers)):
            complaint = "exited: the ranks, before they had reported all, with code 0"
        elif not tallies:
            rates = measure(job, runner, timings, transfers)
            complaint = describe_slowness(rates)
    if complaint:
        with writing_evidence_to(folder):
            add_note(folder, complaint)
            verdict = Verdict(diagnose_files([folder / NOTES_FILE], options.signatures).diagnosis)

    outcome = EpOutcome(
        outcome="passed",
        runner=runner.name,
        job=job,
        command=command_for(job, options),
        devices=devices,
        host_warnings=host_warnings,
        seconds=round(time.monotonic() - started, 1),
        tallies=tallies,
        rates=rates,
        mismatches=mismatches,
        timeouts=[report for report in reports if isinstance(report, Timeout)],
        evidence=os.fspath(folder),
    )
    if verdict:
        outcome.outcome = "hung" if verdict.is_hang else "failed"
        verdict.diagnosis.notes += notes_from_evidence(verdict.diagnosis, options.host_rules)
        outcome.diagnosis, outcome.suspects = verdict.diagnosis, verdict.suspects
        outcome.stacks, outcome.has_lost_a_node = verdict.stacks, verdict.has_lost_a_node
    files.write_json(EP_FILE, outcome)
    return outcome
