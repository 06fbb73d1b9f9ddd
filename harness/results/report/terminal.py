"""The end of a run, as text."""

import os
import shlex
import textwrap
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from harness.core.disaggregated import ROUTER
from harness.core.files import near
from harness.core.ids import bisect_solo_command
from harness.core.records import FAILURES, Attempt, Result, Run
from harness.core.tables import table
from harness.results.report.alerts import since_last_pass

Key = TypeVar("Key")

_WORST_FIRST = ("error", "failed", "not-run", "quarantined", "passed", "skipped")


def closing_report(run: Run, out: Path) -> str:
    by_launch = _grouped(run.results, lambda result: result.launch or result.id)
    rows = (_row(name, results, run) for name, results in by_launch.items())
    lines = [table(("launch", "result", "tests", "start", "fraction"), rows), ""]
    left_out = (r for r in run.results if r.outcome in ("skipped", "not-run"))
    if by_reason := _grouped(left_out, lambda result: (result.outcome, result.message)):
        lines += [*(f"{_tally(group)}: {why}" for (_, why), group in by_reason.items()), ""]
    attempts = run.attempts.values()
    warnings = [f"warning: {a.launch}: {w}" for a in attempts for w in a.warnings]
    warnings += dict.fromkeys(f"host warning {w}" for a in attempts for w in a.host_warnings)
    if warnings:
        lines += [*warnings, ""]
    lines += _solo_notes(attempts)
    lines += _notes(run.results)
    lines += dict.fromkeys(f"engine: {result.engine}" for result in run.results if result.engine)
    where = f"on {run.runner} (mode: {run.mode}); results in {near(out)}"
    return "\n".join([*lines, f"{_tally(run.results)} {where}"])


def failure_reports(run: Run, out: Path) -> Iterator[str]:
    """One report per cause: a failed start is the same failure for all its tests."""
    failures = [result for result in run.results if result.outcome in FAILURES]
    for results in _grouped(failures, lambda result: (result.launch, result.details)).values():
        first = results[0]
        body = [first.details or first.message]
        body += dict.fromkeys(line for result in results for line in comparison_with_main(result))
        body += dict.fromkeys(result.quarantine for result in results if result.quarantine)
        if first.attempt:
            attempt = run.attempts.get(first.attempt)
            folder = shlex.quote(str(near(Path(os.path.normpath(out / first.attempt)))))
            if attempt and attempt.is_solo_regression and first.diagnosis == attempt.test_diagnosis:
                body.append(bisect_solo_command(attempt.launch, attempt.runner))
            elif attempt and attempt.commands:
                body.append(f"moe-harness repro {folder}")
            else:
                body.append(f"evidence: {folder}")
        heading = "\n".join(result.id for result in results)
        yield f"{heading}\n{textwrap.indent(chr(10).join(body), '  ')}\n"


def comparison_with_main(result: Result) -> list[str]:
    if not result.status_on_main:
        return []
    return [result.status_on_main, *since_last_pass(result.changes, result.links)]


def _solo_notes(attempts: Iterable[Attempt]) -> Iterator[str]:
    for attempt in (attempt for attempt in attempts if attempt.solo):
        yield from (attempt.launch, *(f"  {line}" for line in attempt.solo_account), "")


def _notes(results: Iterable[Result]) -> Iterator[str]:
    for result in results:
        notes = list(result.notes)
        if result.quarantine and result.outcome == "passed":
            notes.append(f"passed, though {result.quarantine}")
        if notes:
            yield from (result.id, *(f"  {note}" for note in notes), "")


def _row(name: str, results: Sequence[Result], run: Run) -> list[str]:
    worst = min(results, key=lambda result: _WORST_FIRST.index(result.outcome))
    verdict: str = worst.outcome
    if worst.flaky:
        verdict += " (flaky)"
    elif worst.diagnosis and worst.diagnosis.category:
        verdict += f" ({worst.diagnosis.category})"
    attempts = [run.attempts[r.attempt] for r in results if r.attempt in run.attempts]
    return [name, verdict, _tally(results), *_start_columns(attempts, run)]


def _start_columns(attempts: Sequence[Attempt], run: Run) -> list[str]:
    if not attempts or not attempts[-1].commands:
        return ["", ""]
    attempt = attempts[-1]
    start: str = attempt.state
    if attempt.startup_s:
        start = f"{attempt.startup_s:.0f} s"
    roles = (run.attempts.get(f"{attempt.folder}/{r}") for r in attempt.roles if r != ROUTER)
    of_roles = [f"{role.role} {role.fraction}" for role in roles if role]
    return [start, ", ".join(of_roles) or str(attempt.fraction)]


def _tally(results: Sequence[Result]) -> str:
    counts = Counter[str](result.outcome for result in results)
    return ", ".join(f"{counts[o]} {o.replace('-', ' ')}" for o in _WORST_FIRST if counts[o])


def _grouped(results: Iterable[Result], key: Callable[[Result], Key]) -> dict[Key, list[Result]]:
    groups = defaultdict(list)
    for result in results:
        groups[key(result)].append(result)
    return groups
