"""Lease the machine that this process runs on, and run a job on it."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir

import msgspec

from harness.core.attempt_folders import FILLER_LOG, MEMORY_TRACE, writing_evidence_to
from harness.core.errors import InfrastructureError
from harness.core.locks import Lock
from harness.core.progress import ProgressFn
from harness.core.runner import Runner
from harness.engines.command import SHARED_MEMORY, store_env
from harness.runtime.doctor.gather import gather
from harness.runtime.doctor.probes.request import ProbeRequest
from harness.runtime.doctor.snapshot import Snapshot
from harness.runtime.host.gpu_memory import MemoryLevel, MemoryTrace, wait_until_idle
from harness.runtime.host.gpus import Gpu, driver_version
from harness.runtime.host.leases import Leases
from harness.runtime.host.local import Command, ProcessTree
from harness.runtime.nodes.machines import (
    MemoryUse,
    Needs,
    NodeLease,
    ProcessSpec,
    file_of_node,
)
from harness.runtime.nodes.memory_filler import hold_memory
from harness.runtime.watchdog.flight_recorder import FlightRecorder
from harness.runtime.watchdog.job import LocalJob


@dataclass
class LocalMachine:
    runner: Runner
    lease: NodeLease
    locks: Sequence[Lock]
    folder: Path
    say: ProgressFn
    free_gib: float | None = None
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

    def share(self, leases: Sequence[NodeLease], folder: Path) -> "LocalMachine":
        (lease,) = leases
        return LocalMachine(self.runner, lease, self.locks, folder, self.say, self.free_gib)

    @contextmanager
    def run(self, processes: Sequence[ProcessSpec]) -> Iterator[LocalJob]:
        gpus, folder = self.lease.gpus, self.folder
        is_user_command = any(process.is_user_command for process in processes)
        may_repeat_ranks = any(process.may_repeat_ranks for process in processes)
        recorder, defaults, scratch = FlightRecorder(folder), {}, None
        if gpus or is_user_command:
            defaults = recorder.env(on_request=not may_repeat_ranks)
        with ExitStack() as stack:
            # Ranks with the same number would share the one file, and other nodes cannot see it.
            if not (is_user_command or may_repeat_ranks or self.lease.node):
                with writing_evidence_to(Path(gettempdir())):
                    scratch = Path(stack.enter_context(TemporaryDirectory(prefix="moe-harness-")))
                defaults |= store_env(scratch)
            if self.free_gib:
                log = folder / FILLER_LOG
                self.say(stack.enter_context(hold_memory(gpus, self.free_gib, log, self.locks)))
            stack.callback(recorder.remove_pipes)
            if gpus and not is_user_command:
                trace = MemoryTrace(gpus, folder / MEMORY_TRACE)
                stack.callback(self._note_memory, trace)
                stack.enter_context(trace)
            commands = list(self._commands(processes, defaults))
            grace_s = self.runner.exit_timeout_s
            tree = ProcessTree(commands, self.locks, SHARED_MEMORY, scratch, grace_s)
            stack.enter_context(tree)
            yield stack.enter_context(LocalJob(tree, gpus, folder, self.lease.node))

    def _commands(
        self, processes: Sequence[ProcessSpec], defaults: dict[str, str]
    ) -> Iterator[Command]:
        earlier = Counter[str]()
        for process in processes:
            log = self.folder / file_of_node(process.log, earlier[process.log])
            earlier[process.log] += 1
            yield Command(
                process.argv,
                defaults | process.whole_env(),
                log,
                reads_stdin=process.reads_stdin,
                cwd=Path(process.cwd) if process.cwd else None,
                cue=process.cue,
            )

    def _note_memory(self, trace: MemoryTrace) -> None:
        if least := trace.least_free_gib:
            gpu = min(least, key=least.__getitem__)
            name = f"GPU {gpu.index}"
            if self.lease.node:
                name += f" of {self.lease.node}"
            self.memory_use = [MemoryUse(name, trace.peak_gib, least[gpu])]


def without_lease(
    runner: Runner, gpus: Sequence[Gpu], folder: Path, say: ProgressFn
) -> LocalMachine:
    """For a job that chooses its own GPUs and ports."""
    return LocalMachine(runner, NodeLease(gpus, first_port=0), (), folder, say)


def idle_first(gpus: Sequence[Gpu], runner: Runner) -> list[str]:
    """Their UUIDs. Someone may be using a GPU without a lease."""
    return [gpu.uuid for gpu in sorted(gpus, key=lambda gpu: gpu.held_gib() > runner.idle_gib)]


@contextmanager
def occupy(
    needs: Needs,
    visible: Sequence[Gpu],
    folder: Path,
    say: ProgressFn,
    on_granted: Callable[[], None] = lambda: None,
) -> Iterator[LocalMachine]:
    """Lease idle GPUs and ports, and at the end wait for the memory to return."""
    request, runner = needs.request, needs.runner
    if len(visible) < request.gpu_count:
        raise InfrastructureError(f"needs {request.gpu_count} GPU(s), and sees {len(visible)}")
    leases = Leases(Path(needs.lease_folder), needs.lease_timeout_s)
    with leases.hold(
        idle_first(visible, runner), request.gpu_count, request.holder, say, request.port_blocks
    ) as lease:
        on_granted()
        gpus = [gpu for gpu in visible if gpu.uuid in lease.gpu_uuids]
        if not request.may_share_gpus:
            wait_until_idle(gpus, runner.idle_gib, runner.release_timeout_s, say)
        before = MemoryLevel(gpus)
        first, *others = (block.start for block in lease.port_blocks)
        node = NodeLease(gpus, first, driver_version() if gpus else None, other_first_ports=others)
        machine = LocalMachine(runner, node, lease.locks, folder, say, request.free_gib)
        awaits_release = request.awaits_release
        try:
            yield machine
        except (KeyboardInterrupt, SystemExit):
            awaits_release = False  # the next launch waits in our place
            raise
        finally:
            if awaits_release:
                held = before.wait_for_return(runner.release_timeout_s, say, request.may_share_gpus)
                if held:  # no error, since the next launch looks for itself
                    machine.unreleased = [held]
