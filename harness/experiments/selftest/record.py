"""What a self-test found: selftest.json, and the output of --json."""

from typing import Literal

import msgspec

from harness.core.errors import ExitCode


class Step(msgspec.Struct):
    name: str
    outcome: Literal["passed", "failed", "skipped", "not-run"]
    summary: str = ""
    details: str = ""  # of a failure
    seconds: float | None = None
    is_machine_at_fault: bool = False


class SelftestRecord(msgspec.Struct, kw_only=True):
    format: int = 1
    runner: str
    engine: str
    started_at: str
    seconds: float
    steps: list[Step]
    archive: str

    @property
    def failures(self) -> list[Step]:
        return [step for step in self.steps if step.outcome == "failed"]

    @property
    def exit_code(self) -> ExitCode:
        if any(step.is_machine_at_fault for step in self.failures):
            return ExitCode.INFRASTRUCTURE
        if self.failures:
            return ExitCode.FAILED
        return ExitCode.OK
