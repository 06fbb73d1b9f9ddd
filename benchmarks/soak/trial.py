"""One run of a workload, with at most one fault. It needs the namespaces of isolation.py."""

import json
import os
import random
import signal
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil
from common import COMMAND

from harness.core.locks import try_lock
from harness.runtime.host.signals import Pidfd, signal_if
from soak.workloads import WORKLOADS

SIGNALS = ("SIGINT", "SIGTERM", "SIGKILL")  # of the harness
FAULTS = ("kill", "stop", "full disk", *SIGNALS)
# Of a healthy run, which also idles for longer than this. The defaults are 120 s and 600 s.
TIGHT_STALL_S = 10
STALL_S = 20
RUN_TIMEOUT_S = 150
LOADED_RUN_TIMEOUT_S = 600
CLEAR_UP_S = 10  # beyond the time that the server may take to exit


@dataclass(frozen=True)
class Script:
    workload: str
    seed: str
    fault: str | None = None
    uses_xdist: bool = False
    uses_plain_pytest: bool = False
    # The fault comes this long after the start, or after the first test has begun.
    delay_s: float = 0
    waits_for_a_test: bool = False
    is_loaded: bool = False


@dataclass
class Trial:
    script: Script
    folder: Path  # for what must outlive a full disk
    exit_code: int | None = None
    struck_at: float | None = None
    victim: str = ""
    lost_server: int | None = None  # the pid of one that cannot answer without the victim
    orphans: list[str] = field(default_factory=list)
    held_leases: list[str] = field(default_factory=list)

    @property
    def disk(self) -> Path:
        """Holds the project, its output, the leases, the history and TMPDIR."""
        return self.folder / "disk"

    def journal(self, event: str) -> dict[str, tuple[float, int | None]]:
        """When it happened to each test, and the pid of the test's server."""
        lines = (self.folder / "journal").read_text().split("\n")[:-1]
        return {test: (at, pid) for kind, test, at, pid in map(json.loads, lines) if kind == event}

    def run(self) -> None:
        # As the first process of a pid namespace, it adopts every orphan and sees no stranger.
        if os.getpid() != 1:
            sys.exit("a trial needs a pid namespace of its own; leave out --folder")
        script, harness = self.script, self._start()
        while script.waits_for_a_test and not self.journal("began") and harness.poll() is None:
            time.sleep(0.01)
        if script.fault:
            with suppress(subprocess.TimeoutExpired):
                harness.wait(script.delay_s)
            while harness.poll() is None and not self._strike(harness):
                time.sleep(0.01)
        with suppress(subprocess.TimeoutExpired):
            self.exit_code = harness.wait(
                LOADED_RUN_TIMEOUT_S if script.is_loaded else RUN_TIMEOUT_S
            )
        self._note_leftovers()
        self.make_room()

    def fill_disk(self) -> None:
        with suppress(OSError), (self.disk / "filler").open("wb", buffering=0) as filler:
            while True:
                filler.write(bytes(1 << 20))

    def make_room(self) -> None:
        (self.disk / "filler").unlink(missing_ok=True)

    def _start(self) -> subprocess.Popen[bytes]:
        script, workload = self.script, WORKLOADS[self.script.workload]
        self.disk.mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=256m", "soak", self.disk], check=True)
        # Shared memory that a kill leaves behind then goes with the namespace.
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1g", "soak", "/dev/shm"], check=True)
        subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
        (self.disk / "tmp").mkdir()
        (self.folder / "journal").touch()
        stall_s, idle_s = STALL_S, 0.2
        if script.is_loaded:
            stall_s, idle_s = TIGHT_STALL_S, TIGHT_STALL_S + 2
        env = workload.write(self.disk, idle_s) | {
            "SOAK_JOURNAL": str(self.folder / "journal"),
            "FAKE_STATE": str(self.folder),
            "MOE_HARNESS_LEASE_DIR": str(self.disk / "leases"),
            "TMPDIR": str(self.disk / "tmp"),
        }
        argv = [COMMAND, "run"]
        if script.uses_plain_pytest:
            argv = [sys.executable, "-m", "pytest"]
        argv += ["registered", f"--runner={workload.runner}", f"--stall={stall_s}"]
        if script.uses_xdist:
            argv.append("-n2")
        with (self.folder / "output").open("wb") as output:
            return subprocess.Popen(
                argv,
                cwd=self.disk,
                env=os.environ | env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                process_group=0,
                # A shell's background job would ignore it.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )

    def _strike(self, harness: subprocess.Popen[bytes]) -> bool:
        """False if there is nobody to strike yet."""
        fault, draw = self.script.fault, random.Random(self.script.seed)
        if fault == "full disk":
            self.fill_disk()
        elif fault in SIGNALS:  # a terminal signals the whole group, and a runner only its child
            self.victim, send = draw.choice([("the harness", os.kill), ("its group", os.killpg)])
            # We have not reaped it, so no other process or group can have its id.
            send(harness.pid, signal.Signals[fault])
        else:
            try:
                victim = draw.choice(_victims(harness.pid, may_be_a_worker=fault == "kill"))
                self.victim, self.lost_server = _role(victim), _server_that_needs(victim)
            except (IndexError, psutil.Error):
                return False
            number = signal.SIGKILL if fault == "kill" else signal.SIGSTOP
            if not signal_if(lambda opened: victim.is_running(), victim.pid, number):
                return False
        self.struck_at = time.monotonic()
        return True

    def _note_leftovers(self) -> None:
        deadline = time.monotonic() + WORKLOADS[self.script.workload].exit_s + CLEAR_UP_S
        while (left := _living_descendants(os.getpid())) and time.monotonic() < deadline:
            time.sleep(0.05)
        for path in (self.disk / "leases").glob("*"):
            if lock := try_lock(path):
                lock.release()
            else:
                self.held_leases.append(path.name)
        for process in left:
            with suppress(psutil.Error):
                self.orphans.append(_role(process))
            signal_if(Pidfd.is_our_descendant, process.pid, signal.SIGKILL)


def _living_descendants(pid: int) -> list[psutil.Process]:
    living = []
    for process in psutil.Process(pid).children(recursive=True):
        with suppress(psutil.Error):
            if process.status() != psutil.STATUS_ZOMBIE:
                living.append(process)
    return sorted(living, key=lambda process: process.pid)


def _victims(harness: int, may_be_a_worker: bool) -> list[psutil.Process]:
    """Stopping an xdist worker is stopping the harness, which only its caller can undo."""
    family = _living_descendants(harness)
    supervisors = [process for process in family if _role(process) == "supervisor"]
    workers = [process for process in family if may_be_a_worker and _role(process) == "worker"]
    return [*workers, *supervisors, *(p for s in supervisors for p in _living_descendants(s.pid))]


def _role(process: psutil.Process) -> str:
    words = {
        "supervisor.py": "supervisor",
        "sglang.launch_server": "launcher",
        "exec(eval(sys.stdin": "worker",
        "sglang::scheduler": "rank",
        "sglang::detokenizer": "detokenizer",
        "ranks/__main__.py": "gloo process",
    }
    command = " ".join(process.cmdline())
    return next((role for word, role in words.items() if word in command), "helper")


def _server_that_needs(victim: psutil.Process) -> int | None:
    return {"launcher": victim.pid, "rank": victim.ppid(), "detokenizer": victim.ppid()}.get(
        _role(victim)
    )
