"""What the plugin adds to a test's report."""

import msgspec
import pytest

from harness.core.outputs import encode_json
from harness.core.records import Diagnosis, Parity


class ReportExtras(msgspec.Struct, kw_only=True):
    attempts: list[str] = []  # their folders
    machine: str | None = None  # as in Attempt, like the next
    options: list[str] = []
    leases: list[str] = []  # those of the test's own jobs
    message: str = ""
    diagnosis: Diagnosis | None = None
    is_machine_at_fault: bool = False
    metrics: dict[str, float] = {}
    notes: list[str] = []
    parities: list[Parity] = []
    quarantine: str | None = None
    is_excused: bool = False  # it failed, and the report says otherwise

    @classmethod
    def of(cls, report: pytest.TestReport) -> "ReportExtras":
        """Empty if the worker crashed."""
        return msgspec.json.decode(getattr(report, "moe_harness", "{}"), type=cls)

    def attach_to(self, report: pytest.TestReport) -> None:
        # Plain attributes travel with a report from an xdist worker to the controller.
        vars(report)["moe_harness"] = encode_json(self).decode()
