"""A launch's hold on the machine that this process runs on."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir

import msgspec

from harness.core.attempt_folders import writing_evidence_to
from harness.core.errors import InfrastructureError
from harness.core.locks import Lock
from harness.core.progress import ProgressFn
from harness.engines.command import SHARED_MEMORY, store_env
from harness.runtime.doctor.gather import gather
from harness.runtime.doctor.probes.request import ProbeRequest
from harness.runtime.doctor.snapshot import Snapshot
from harness.runtime.host.gpu_memory import MemoryLevel, MemoryTrace, wait_until_idle
from harness.runtime.host.gpus import Gpu, driver_version
from harness.runtime.host.leases import Leases
from harness.runtime.host.local import Command, ProcessTree
from harness.runtime.nodes.machines import (
    FILLER_LOG,
    MEMORY_TRACE,
    SERVER_LOG,
    Launcher,
    MemoryUse,
    Needs,
    NodeLease,
    file_of_node,
)
from harness.runtime.nodes.memory_filler import hold_memory
from harness.runtime.watchdog.flight_recorder import FlightRecorder
from harness.runtime.watchdog.job import LocalJob


@dataclass
class LocalMachine:
    needs: Needs
    lease: NodeLease
    locks: Sequence[Lock]
    folder: Path
    say: ProgressFn
    memory_use: list[MemoryUse] = field(default_factory=list)
    unreleased: list[str] = field(default_factory=list)

    @property
    def leases(self) -> list[NodeLease]:
        return [self.lease]

    def inspect(self, probe_request: ProbeRequest) -> list[Snapshot]:
        probe_request = msgspec.structs.replace(
            probe_request, gpu_uuids=[gpu.uuid for gpu in self.lease.gpus]
        )
        return [gather(probe_request, self.lease.node)]

    @contextmanager
    def run(self, launchers: Sequence[Launcher]) -> Iterator[LocalJob]:
        needs, gpus, folder = self.needs, self.lease.gpus, self.folder
        recorder = FlightRecorder(folder)
        recording = recorder.env(on_request=not needs.has_replicas) if gpus else {}
        logs = [folder / file_of_node(SERVER_LOG, n) for n in range(len(launchers))]
        with ExitStack() as stack:
            with writing_evidence_to(Path(gettempdir())):
                scratch = Path(stack.enter_context(TemporaryDirectory(prefix="moe-harness-")))
            # Replicas would share the one file, and other nodes cannot see it.
            defaults = recording | (
                {} if self.lease.node or needs.has_replicas else store_env(scratch)
            )
            commands = [
                Command(launcher.argv, defaults | launcher.whole_env(), log, cue=launcher.cue)
                for launcher, log in zip(launchers, logs, strict=True)
            ]
            if free_gib := needs.free_gib:
                log = folder / FILLER_LOG
                self.say(stack.enter_context(hold_memory(gpus, free_gib, log, self.locks)))
            stack.callback(recorder.remove_pipes)
            if gpus:
                trace = MemoryTrace(gpus, folder / MEMORY_TRACE)
                stack.callback(self._note_memory, trace)
                stack.enter_context(trace)
            grace_s = needs.runner.exit_timeout_s
            tree = ProcessTree(commands, self.locks, SHARED_MEMORY, scratch, grace_s)
            stack.enter_context(tree)
            yield stack.enter_context(LocalJob(tree, gpus, folder, self.lease.node))

    def _note_memory(self, trace: MemoryTrace) -> None:
        if least := trace.least_free_gib:
            gpu = min(least, key=least.__getitem__)
            name = f"GPU {gpu.index}" + (f" of {self.lease.node}" if self.lease.node else "")
            self.memory_use = [MemoryUse(name, trace.peak_gib, least[gpu])]


@contextmanager
def occupy(
    needs: Needs, visible: Sequence[Gpu], folder: Path, say: ProgressFn
) -> Iterator[LocalMachine]:
    """Lease idle GPUs and ports, and at the end wait for the memory to return."""
    runner, timeout_s = needs.runner, needs.runner.release_timeout_s
    if len(visible) < needs.gpu_count:
        raise InfrastructureError(f"needs {needs.gpu_count} GPU(s), and sees {len(visible)}")
    # Someone may be using a GPU without a lease.
    idle_first = [gpu.uuid for gpu in sorted(visible, key=lambda g: g.held_gib() > runner.idle_gib)]
    leases = Leases(Path(needs.lease_folder), needs.lease_timeout_s)
    with leases.hold(idle_first, needs.gpu_count, needs.holder, say) as lease:
        gpus = [gpu for gpu in visible if gpu.uuid in lease.gpu_uuids]
        if not needs.may_share_gpus:
            wait_until_idle(gpus, runner.idle_gib, timeout_s, say)
        before = MemoryLevel(gpus)
        node = NodeLease(gpus, lease.ports.start, driver_version() if gpus else None)
        machine = LocalMachine(needs, node, lease.locks, folder, say)
        try:
            yield machine
        except (KeyboardInterrupt, SystemExit):
            timeout_s = 0  # the next launch waits in our place
            raise
        finally:
            # No error, since the next launch looks for itself.
            if timeout_s and (held := before.wait_for_return(timeout_s, say, needs.may_share_gpus)):
                machine.unreleased = [held]
