"""Start the original launch here, as often as asked, and see whether it fails the same way."""

import shlex
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec

from harness.core.disaggregated import ROLE_KINDS, AnyVariant, Disaggregated
from harness.core.errors import InfrastructureError, InputError, ServerError
from harness.core.flags import Flags, render_flags
from harness.core.model import TINY_MOE, Model
from harness.core.outputs import delete_folder
from harness.core.progress import ProgressFn
from harness.core.records import Diagnosis
from harness.core.registration import Launch, Registration
from harness.core.runner import Runner
from harness.core.variant import Variant
from harness.engines.disaggregation import role_in
from harness.experiments.repro import workload
from harness.experiments.repro.guard import variables_left_out, vet_env, vet_flags
from harness.experiments.repro.hosts import describe_host, differences
from harness.experiments.repro.original import Original
from harness.runtime.host.gpus import driver_version
from harness.runtime.nodes.machines import NodeLease
from harness.runtime.options import RunOptions
from harness.serving.disaggregated_plan import labelled_plans
from harness.serving.evidence import Evidence
from harness.serving.lifecycle import serve
from harness.serving.load import apply_load
from harness.serving.modes import serving_mode
from harness.serving.planning import plan_launch
from harness.serving.provenance import versions_of
from harness.serving.resolved_launch import resolve
from harness.serving.shell import idle_leases, preview_shell


@dataclass(frozen=True)
class ReplayFailure:
    diagnosis: Diagnosis
    evidence: Path


@dataclass
class ReplayTally:
    runs: int = 0
    failures: int = 0
    matches: int = 0  # failures with the original's fingerprint
    first: dict[str | None, ReplayFailure] = field(default_factory=dict)  # of each fingerprint


@dataclass(frozen=True)
class Preview:
    command: str
    host_differences: list[tuple[str, str, str]]
    withheld: Flags
    withheld_variables: dict[str, str]
    workload: str
    notes: list[str]


class Replay:
    def __init__(
        self, original: Original, options: RunOptions, model: str | None, allowed: Collection[str]
    ) -> None:
        if options.solo and original.roles:
            if original.diagnosis.role not in original.roles:
                roles = " or ".join(original.roles)
                raise InputError(f"--solo replays one role; name the attempt's folder for {roles}")
            original = original.roles[original.diagnosis.role]
        self.original, self.tally = original, ReplayTally()
        self._withheld: Flags = {}
        variant = self._variant_of(original, allowed)
        if options.runner.is_cpu and not original.is_cpu:
            # The flags are for a GPU. With a made-up runner the launch can be shown, but not run.
            options = replace(options, runner=Runner(name="gpu", gpus=1, gpu_name="GPU"))
        if options.solo and original.is_rehearsal:
            raise InputError("a rehearsal's flags are for a cut-down model, so --solo cannot apply")
        rehearse = options.rehearse or original.is_rehearsal
        # An original without a fraction ran at SGLang's default, and so must its replay.
        self._options = replace(options, rehearse=rehearse, derives_fraction=False)
        if original.is_rehearsal:  # its flags are what ran, so they beat a rehearsal's own
            flags, _ = vet_flags(original.flags, allowed)
            self._options = replace(self._options, engine_flags=flags | options.engine_flags)
        chosen = Model(model) if model else original.model
        registration = Registration(chosen, [variant], [options.runner.name], "repro")
        self._launch = Launch(f"repro/{Path(chosen.id).name or 'model'}.py", registration, variant)
        self._resolved = resolve(self._launch, self._options)
        self._tests = None
        if not self._resolved.role:  # the tests need every role
            self._tests = workload.local_tests(original.launch_id, options.root)
        self._file_part = None
        if not self._options.has_dummy_weights and not model and not options.free_gib:
            self._file_part = workload.local_file_part(original.launch_id, options.root)
        if original.needs_its_file and not self._file_part:
            raise InputError(f"{original.launch_id} has peers, so only its file can replay it")

    def _variant_of(self, original: Original, allowed: Collection[str]) -> AnyVariant:
        if not original.roles:
            return self._server_of(original, allowed)
        prefill, decode = (
            [
                self._server_of(r, allowed)
                for r in original.roles.values()
                if role_in(r.flags) == kind
            ]
            for kind in ROLE_KINDS
        )
        # Each role's own flags name the transfer.
        return Disaggregated(prefill=prefill, decode=decode)

    def _server_of(self, original: Original, allowed: Collection[str]) -> Variant:
        flags, withheld = vet_flags(original.flags, allowed)
        self._withheld |= withheld
        env = {}
        if not original.is_cpu:
            env = vet_env(original.env)
        return replace(original.variant, args=render_flags(flags), env=env)

    def preview(self) -> Preview:
        options, notes = self._options, list(self.original.notes)
        plan = plan_launch(self._resolved, notes.append, dry_run=True)
        gpus = options.gpus[: plan.gpu_count]
        lease = NodeLease(gpus, 0, driver_version() if gpus else None)
        first, *_ = labelled_plans(plan).values()
        here = describe_host(msgspec.to_builtins(versions_of(first, [lease])))
        if options.uses_slurm:
            here |= dict.fromkeys(("GPUs", "GPU memory", "driver", "system"), "up to Slurm")
        if self._file_part:
            command = f"moe-harness run {shlex.quote(self._file_part)}"
            work = "its own part of the file, which starts the server"
            return Preview(command, differences(self.original.host, here), {}, {}, work, notes)
        if not self.original.was_serving:
            ending = "was stopped" if self.original.diagnosis.category == "none" else "failed"
            work = f"none: the original {ending} while starting"
        elif self._tests:
            work = f"the tests of {self._tests}"
        else:
            work = "a long prompt, then wide batches"
        if options.solo and self.original.was_serving and self._tests:
            work = f"a long prompt, wide batches, and then {work}"
        plans, leases = labelled_plans(plan), idle_leases(plan, options)
        started = [process.whole_env() for process in plan.processes(leases)]
        left_out: dict[str, str] = {}
        for original in self.original.roles.values() or [self.original]:
            # Its own replay is the process that lacks the fewest of its variables.
            lacking = [variables_left_out(original.env, env) for env in started]
            left_out.update(min(lacking, key=lambda variables: len(variables)))
        notes += [label + change for label, each in plans.items() for change in each.substitutions]
        return Preview(
            preview_shell(plan, options),
            differences(self.original.host, here),
            self._withheld,
            left_out,
            work,
            notes,
        )

    def check_possible(self) -> None:
        launch, options = self._launch, self._options
        needed = serving_mode(options).gpu_count(self._resolved)
        if not options.uses_slurm and needed > len(options.gpus):
            raise InfrastructureError(
                f"the launch needs {needed} GPU(s), and this machine shows {len(options.gpus)}; "
                "--solo replays one rank at full size, and --rehearse a cut-down model"
            )
        if launch.model.id != TINY_MOE and not options.has_dummy_weights and not self._file_part:
            try:
                self._resolved.weights.check_local_folder()
            except InputError as error:
                raise InputError(f"{error}; name this machine's copy with --model") from None

    def run_once(self, say: ProgressFn, keep_pass: bool) -> Diagnosis | None:
        evidence, tally = Evidence(self._launch, self._options), self.tally
        diagnosis = self._attempt(evidence, say)
        tally.runs += 1
        if diagnosis:
            tally.failures += 1
            tally.matches += self._is_the_original(diagnosis)
            tally.first.setdefault(diagnosis.fingerprint, ReplayFailure(diagnosis, evidence.folder))
        is_first = any(failure.evidence == evidence.folder for failure in tally.first.values())
        if not is_first and not keep_pass:  # many repeats would fill the disk
            delete_folder(evidence.folder)
        return diagnosis

    def _is_the_original(self, failure: Diagnosis) -> bool:
        original = self.original.diagnosis
        if original.role and failure.role and original.role != failure.role:
            return False
        is_same_kind = ("statement" in original.facts) == ("statement" in failure.facts)
        if original.fingerprint and is_same_kind:
            return failure.fingerprint == original.fingerprint
        # Without fingerprints of one kind, only the very same words will do.
        return original.category != "none" and failure.summary == original.summary

    def _attempt(self, evidence: Evidence, say: ProgressFn) -> Diagnosis | None:
        """The original's failure if it came back, or else the server's, or else a test's."""
        if self._file_part:
            with evidence.recording():
                workload.run_file_part(
                    self._file_part, self._options, self.original.fraction, evidence
                )
        else:
            self._serve_the_workload(evidence, say)
        failures = list(filter(None, [evidence.attempt.diagnosis, *workload.failures_in(evidence)]))
        same = list(filter(self._is_the_original, failures))
        diagnosis = next(iter(same or failures), None)
        if diagnosis and not evidence.attempt.diagnosis:
            evidence.record_failed_test(diagnosis)
        return diagnosis

    def _serve_the_workload(self, evidence: Evidence, say: ProgressFn) -> None:
        with suppress(ServerError), serve(self._resolved, evidence, say) as server:
            if not self.original.was_serving:
                return
            if self._options.solo or not self._tests:
                apply_load(server)
            if self._tests:
                workload.run_tests(self._tests, self._options.root, server, evidence)
