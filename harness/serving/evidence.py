"""The record of one attempt to start a server."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from harness.core.attempt_folders import (
    ATTEMPT_FILE,
    COMMAND_FILE,
    ENVIRONMENT_FILE,
    SERVER_LOG,
    VERSIONS_FILE,
    AttemptFolder,
    folder_of_test,
)
from harness.core.ids import tune_command
from harness.core.lock import LockEntry
from harness.core.memory_record import MemoryRecord
from harness.core.outputs import write_json
from harness.core.records import Attempt, Diagnosis, Fraction, timestamp
from harness.core.registration import Launch
from harness.core.variant import draft_of
from harness.diagnose.diagnosis import diagnose_failure
from harness.engines.memory.forecast import Forecast
from harness.engines.memory_lines import MemoryLog, read_memory_lines
from harness.runtime.host.gpus import machine_id
from harness.runtime.nodes.machines import MemoryUse, NodeLease, ProcessSpec
from harness.runtime.options import RunOptions
from harness.runtime.watchdog.failure_analysis import Verdict, add_note
from harness.serving.memory_account import if_storable, predicted_memory, with_measurement
from harness.serving.plan import Plan
from harness.serving.provenance import installed_for, recorded_variables, versions_of
from harness.serving.shell import as_shell


class Evidence:
    def __init__(
        self, launch: Launch, options: RunOptions, files: AttemptFolder | None = None
    ) -> None:
        """Without `files`, it makes the folder of the launch's next attempt."""
        self.roles: dict[str, Evidence] = {}
        self._options = options
        self.host_rules = options.host_rules
        parent = folder_of_test(options.out, launch.file) / launch.variant.name
        self._files = files or AttemptFolder.create(parent)
        self.folder = self._files.path
        self.attempt = Attempt(
            launch=launch.id,
            variant=launch.variant.name,
            model=launch.model.id,
            runner=options.runner.name,
            mode=options.mode,
            folder=self.folder.relative_to(options.out).as_posix(),
            started_at=timestamp(),
            options=options.launch_options,
        )
        if draft := draft_of(launch.variant.mtp):
            self.attempt.draft, self.attempt.draft_revision = draft.id, draft.revision
        self.forecast: Forecast | None = None
        self.locked: LockEntry | None = None
        self.save()

    def add_role(self, name: str, launch: Launch) -> "Evidence":
        role = self.roles[name] = Evidence(launch, self._options, self._files.create_part(name))
        role.attempt.role = name
        self.attempt.roles.append(name)
        self.save()
        return role

    def tune_command(self, start: Fraction | None = None) -> str:
        attempt, value = self.attempt, start.value if start else None
        return tune_command(attempt.launch, attempt.runner, attempt.mode == "solo", value)

    def memory_log(self) -> MemoryLog:
        with suppress(OSError), (self.folder / SERVER_LOG).open(errors="replace") as lines:
            return read_memory_lines(lines)
        return MemoryLog()

    def record_commands(
        self, processes: Sequence[ProcessSpec], leases: Sequence[NodeLease]
    ) -> None:
        self.attempt.gpus = [gpu.uuid for lease in leases for gpu in lease.gpus]
        self.attempt.commands = [process.argv for process in processes]
        self._files.write_text(COMMAND_FILE, f"#!/bin/bash\n{as_shell(processes)}\n")
        self._files.write_json(ENVIRONMENT_FILE, recorded_variables(processes[0]))
        self.save()

    def record_engine(self, plan: Plan, leases: Sequence[NodeLease]) -> None:
        attempt = self.attempt
        attempt.engine_version, attempt.revision = str(plan.engine.version), plan.revision
        installed = installed_for(plan)
        attempt.engine = plan.engine.source
        if attempt.engine and installed.sglang_folder not in (None, attempt.engine.folder):
            attempt.engine = installed.source()
        if nodes := sorted(lease.node for lease in leases if lease.node):
            attempt.machine = ",".join(nodes)
        elif plan.gpu_count:
            attempt.machine = machine_id(self._options.gpus)
        self._files.write_json(VERSIONS_FILE, versions_of(plan, leases))

    def record_plan(self, plan: Plan, leases: Sequence[NodeLease]) -> None:
        self.record_engine(plan, leases)
        attempt = self.attempt
        attempt.fraction = plan.fraction
        attempt.substitutions = list(plan.substitutions)
        attempt.solo = plan.solo
        if plan.solo and plan.gpu_count:
            attempt.assumed_gib = plan.solo.assumed_gib()
        attempt.warnings, self.forecast = list(plan.warnings), plan.forecast
        attempt.memory = if_storable(predicted_memory(plan, self._options.free_gib))
        self.locked = plan.locked
        self.save()

    def record_memory(self, uses: Sequence[MemoryUse]) -> None:
        if not uses:
            return
        attempt, fullest = self.attempt, min(uses, key=lambda use: use.least_free_gib)
        attempt.peak_used_gib = round(max(use.peak_used_gib for use in uses), 2)
        if attempt.mode not in ("real", "solo"):
            return
        attempt.least_headroom_gib = round(fullest.least_free_gib, 2)
        # A start that failed may not have come as far as its filler.
        if (solo := attempt.solo) and solo.usable_gib and attempt.startup_s:
            used_gib = solo.usable_gib - fullest.least_free_gib
            attempt.measured_gib = round(used_gib - solo.assumed_gib(), 2)
        margin_gib = self._options.runner.margin_gib
        if attempt.least_headroom_gib < margin_gib and attempt.state == "serving":
            attempt.warnings.append(
                f"{fullest.gpu} had only {fullest.least_free_gib:.2f} GiB free, under the margin "
                f"of {margin_gib:g} GiB; lower the fraction, or run {self.tune_command()}"
            )

    def measure_memory(self, failure: Diagnosis | None) -> MemoryRecord | None:
        """The attempt's memory record, with what has been measured so far."""
        attempt = self.attempt
        if not attempt.memory:
            return None
        record = with_measurement(attempt.memory, attempt, failure, self.folder / SERVER_LOG)
        return if_storable(record) or attempt.memory

    def record_unreleased(self, lines: Sequence[str]) -> None:
        self.attempt.unreleased = list(lines)
        self.attempt.warnings += lines

    def record_failure(self, message: str, verdict: Verdict | None = None) -> None:
        """Only the first failure is kept."""
        attempt = self.attempt
        if attempt.state == "failed":
            return
        if not verdict:
            add_note(self.folder, f"Exception: {message}")
            verdict = Verdict(diagnose_failure(message, self._options.signatures))
        attempt.state, attempt.error = "failed", message
        attempt.diagnosis, attempt.suspects = verdict.diagnosis, verdict.suspects
        self.save()

    def record_failed_test(self, diagnosis: Diagnosis) -> None:
        if not self.attempt.test_diagnosis:
            self.attempt.test_diagnosis = diagnosis
        self.save()

    def save(self) -> None:
        with suppress(OSError):  # a full disk must not keep a server from being stopped
            write_json(self.folder / ATTEMPT_FILE, self.attempt)

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Record how the attempt ends."""
        try:
            yield
        except Exception as error:
            self.record_failure(str(error))
            raise
        finally:
            self._finish()

    def _finish(self, is_cut_short: bool = False) -> None:
        """A role `is_cut_short` if another has failed, and then its memory proves nothing."""
        attempt = self.attempt
        if attempt.state == "serving" and not is_cut_short:
            attempt.state = "stopped"
        elif attempt.state != "failed":
            attempt.state = "interrupted"
        attempt.memory = self.measure_memory(attempt.diagnosis)
        for role in self.roles.values():
            role._finish(is_cut_short=attempt.state != "stopped")
        headrooms = [role.attempt.least_headroom_gib for role in self.roles.values()]
        if known := [gib for gib in headrooms if gib is not None]:
            attempt.least_headroom_gib = min(known)
        self.save()
