"""The closing lines of SGLang's run_suite.py, which its dashboards parse."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from harness.core.records import Result

_RULE = "=" * 60


@dataclass
class FileTally:
    result: Result
    attempts: int = 0
    last_attempt_s: float = 0

    @property
    def has_passed(self) -> bool:
        """As run_suite.py counts it, to which a file that skips every test has passed."""
        return self.result.outcome in ("passed", "skipped")


def summary_lines(tallies: Sequence[FileTally]) -> list[str]:
    """Of the enabled files. Those that a stop left out count in the total, and nowhere else."""
    ran = [tally for tally in tallies if tally.result.outcome != "not-run"]
    passed, retried = [t for t in ran if t.has_passed], [t for t in ran if t.attempts > 1]
    sections = {
        "✓ PASSED:": [t.result.id for t in passed],
        "✗ FAILED:": [f"{t.result.id} ({t.result.message})" for t in ran if not t.has_passed],
        "↻ RETRIED:": [
            f"{t.result.id} ({t.attempts} attempts, {t.result.outcome})" for t in retried
        ],
    }
    lines = [_RULE, f"Test Summary: {len(passed)}/{len(tallies)} passed"]
    if retried:
        lines.append(f"Retries: {len(retried)} test(s) were retried")
    lines.append(_RULE)
    for heading, files in sections.items():
        if files:
            lines += [heading, *(f"  {file}" for file in files)]
    lines += [_RULE, "", "========== TIMINGS BEGIN =========="]
    for tally in ran:
        timing = {"file": tally.result.id, "passed": tally.has_passed}
        lines.append(json.dumps(timing | {"elapsed": round(tally.last_attempt_s)}))
    return [*lines, "========== TIMINGS END =========="]
