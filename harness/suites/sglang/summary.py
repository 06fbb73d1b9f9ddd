"""The closing lines of SGLang's run_suite.py, which its dashboards parse. They count files."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from harness.core.records import Result

_RULE = "=" * 60


@dataclass
class FileTally:
    """Of a file, or of one part of it."""

    file: str
    result: Result
    attempts: int = 0


@dataclass(frozen=True)
class _File:
    name: str
    parts: Sequence[FileTally]

    @property
    def faults(self) -> list[Result]:
        """As for run_suite.py, a file that skips every test has passed."""
        return [p.result for p in self.parts if p.result.outcome not in ("passed", "skipped")]

    @property
    def attempts(self) -> int:
        return max(part.attempts for part in self.parts)

    @property
    def outcome(self) -> str:
        return (self.faults or [self.parts[0].result])[0].outcome

    @property
    def reason(self) -> str:
        reasons = (f"{fault.id.removeprefix(self.name)} {fault.message}" for fault in self.faults)
        return "; ".join(reason.strip() for reason in reasons)


def summary_lines(tallies: Sequence[FileTally]) -> list[str]:
    """Of the enabled files. Those that a stop left out count in the total, and nowhere else."""
    names = dict.fromkeys(tally.file for tally in tallies)
    files = [_File(name, [tally for tally in tallies if tally.file == name]) for name in names]
    ran = [file for file in files if any(p.result.outcome != "not-run" for p in file.parts)]
    passed, retried = [f for f in ran if not f.faults], [f for f in ran if f.attempts > 1]
    sections = {
        "✓ PASSED:": [file.name for file in passed],
        "✗ FAILED:": [f"{file.name} ({file.reason})" for file in ran if file.faults],
        "↻ RETRIED:": [f"{f.name} ({f.attempts} attempts, {f.outcome})" for f in retried],
    }
    lines = [_RULE, f"Test Summary: {len(passed)}/{len(files)} passed"]
    if retried:
        lines.append(f"Retries: {len(retried)} test(s) were retried")
    lines.append(_RULE)
    for heading, entries in sections.items():
        if entries:
            lines += [heading, *(f"  {entry}" for entry in entries)]
    lines += [_RULE, "", "========== TIMINGS BEGIN =========="]
    for file in ran:
        seconds = round(sum(part.result.seconds for part in file.parts))
        lines.append(json.dumps({"file": file.name, "passed": not file.faults, "elapsed": seconds}))
    return [*lines, "========== TIMINGS END =========="]
