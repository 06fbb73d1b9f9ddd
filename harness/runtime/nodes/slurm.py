"""Slurm's commands: an allocation, and a step on one of its nodes."""

import os
import re
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from harness.core.attempt_folders import writing_evidence_to
from harness.core.errors import InfrastructureError
from harness.core.progress import ProgressFn
from harness.core.runner import Runner
from harness.runtime.host.local import Command, ProcessTree
from harness.runtime.host.log_follower import LogFollower

QUERY_TIMEOUT_S = 120

# The job lasts as long as this does.
_HOLD = ["sh", "-c", 'echo "holding job $SLURM_JOB_ID on $SLURM_JOB_NODELIST"; exec sleep infinity']
# They would label the agent's lines, or pass them through a terminal.
_OUTPUT_SETTINGS = ("SLURM_LABELIO", "SLURM_UNBUFFEREDIO", "SLURM_STDOUTMODE", "SLURM_STDINMODE")


@dataclass(frozen=True)
class Allocation:
    id: str
    addresses: dict[str, str]  # by node, of those that the launch uses
    step_args: list[str]
    queued_s: float

    def start(self, node: str, argv: Sequence[str], errors: Path) -> subprocess.Popen[bytes]:
        """With unbuffered pipes to its input and output."""
        env = {name: value for name, value in os.environ.items() if name not in _OUTPUT_SETTINGS}
        srun = [*srun_argv(node), f"--jobid={self.id}", "--quiet", *self.step_args]
        with writing_evidence_to(errors.parent), errors.open("ab") as log:
            return subprocess.Popen(
                [*srun, *argv],
                env=env,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                start_new_session=True,  # out of Ctrl-C's reach, so that it ends in good order
            )


def check_installed(runner: Runner) -> None:
    if missing := [name for name in ("salloc", "srun", "scontrol") if not shutil.which(name)]:
        raise InfrastructureError(
            f"{runner.name} is a Slurm cluster, and this machine has no {missing[0]}"
        )


def srun_argv(node: str) -> list[str]:
    # Leases divide a node among launches, so Slurm need not.
    one_task = ["--nodes=1", "--ntasks=1", "--ntasks-per-node=1", f"--nodelist={node}"]
    return ["srun", *one_task, "--overlap", "--cpu-bind=none", "--mpi=none", "--export=ALL"]


def salloc_argv(runner: Runner, count: int) -> list[str]:
    # Without --no-kill, one lost node would end them all, and hide which it was.
    ours = [f"--nodes={count}", "--ntasks-per-node=1", "--no-kill"]
    return ["salloc", "--job-name=moe-harness", *runner.salloc_args, *ours]


@contextmanager
def allocate(
    runner: Runner, count: int, folder: Path, timeout_s: float, say: ProgressFn
) -> Iterator[Allocation]:
    """Nodes of the job that this process runs in, or of a new one that ends when we do."""
    check_installed(runner)
    if job := os.environ.get("SLURM_JOB_ID"):
        yield _describe(job, runner, count)
        return
    started = time.monotonic()
    argv = [*salloc_argv(runner, count), *_HOLD]
    # SIGHUP is the one signal on which salloc gives back its nodes whatever its command does.
    command = Command(argv, os.environ, folder / "salloc.log", stop_signal=signal.SIGHUP)
    with ProcessTree([command]) as tree:
        job, nodes = _wait_in_queue(tree, timeout_s, say)
        say(f"Slurm job {job} on {nodes}")
        yield _describe(job, runner, count, round(time.monotonic() - started, 2))


@contextmanager
def keep_nodes(
    runner: Runner, count: int, folder: Path, timeout_s: float, say: ProgressFn
) -> Iterator[None]:
    """Meanwhile this process runs in one job, so each of its launches gets the same nodes."""
    with allocate(runner, count, folder, timeout_s, say) as allocation:
        is_our_own = "SLURM_JOB_ID" not in os.environ
        os.environ["SLURM_JOB_ID"] = allocation.id
        try:
            yield
        finally:
            if is_our_own:
                del os.environ["SLURM_JOB_ID"]


def _wait_in_queue(tree: ProcessTree, timeout_s: float, say: ProgressFn) -> tuple[str, str]:
    follower, deadline = LogFollower(tree.commands[0].log), time.monotonic() + timeout_s
    lines: list[str] = []
    while time.monotonic() < deadline:
        has_exited = tree.exit_codes()
        for line in follower.new_lines():
            lines.append(line.removeprefix("salloc: ").removeprefix("error: "))
            if held := re.fullmatch(r"holding job (\d+) on (\S+)", line):
                return held[1], held[2]
            if pending := re.search(r"Pending job allocation (\d+)", line):
                say(f"waiting in Slurm's queue as job {pending[1]}")
        if has_exited:
            raise InfrastructureError(f"Slurm gave no nodes: {'; '.join(lines[-3:])}")
        time.sleep(0.1)
    raise InfrastructureError(f"Slurm gave no nodes within {timeout_s:g} s (--lease-timeout)")


def _describe(job: str, runner: Runner, count: int, queued_s: float = 0) -> Allocation:
    details = _scontrol("job", job)
    names = []
    if node_list := re.search(r"\sNodeList=([^\s(]+)", details):
        names = _scontrol("hostnames", node_list[1]).split()
    if len(names) < count:
        raise InfrastructureError(f"needs {count} node(s), and Slurm job {job} has {len(names)}")
    # In a job with nodes to spare, each xdist worker takes others.
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    chosen = names[worker % (len(names) // count) * count :][:count]
    found = {name: re.search(r"NodeAddr=(\S+)", _scontrol("node", name)) for name in chosen}
    addresses = {name: match[1] if match else name for name, match in found.items()}
    # A step on one node would otherwise ask for all of a job's --gpus.
    step_args = list(runner.srun_args)
    if runner.gpus and re.search(r"TresPerJob=\S*gpu", details):
        step_args.insert(0, f"--gpus={runner.gpus}")
    return Allocation(job, addresses, step_args, queued_s)


def _scontrol(kind: str, names: str) -> str:
    argv = ["scontrol", "show", kind, names]
    try:
        result = subprocess.run(argv, capture_output=True, text=True, timeout=QUERY_TIMEOUT_S)
    except subprocess.TimeoutExpired:
        raise InfrastructureError(f"scontrol gave no answer in {QUERY_TIMEOUT_S} s") from None
    if result.returncode:
        raise InfrastructureError(f"{' '.join(argv)}: {(result.stderr or result.stdout).strip()}")
    return result.stdout
