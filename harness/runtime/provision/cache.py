"""Folders that are built once, whoever asks first and however often the build is interrupted."""

import hashlib
import shutil
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.core.errors import InfrastructureError
from harness.core.locks import Lock, try_lock
from harness.core.paths import cache_folder
from harness.core.progress import ProgressFn
from harness.runtime.host.local import Command, ProcessTree
from harness.runtime.host.log_follower import LogFollower

BUILD_TIMEOUT_S = 3600
REPORT_INTERVAL_S = 5
_COMPLETE = ".complete"


def cached_path(name: str, *recipe: str) -> Path:
    """Named after its recipe, so that a changed recipe gets a new folder."""
    return cache_folder() / f"{name}-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:10]}"


def is_built(folder: Path) -> bool:
    return (folder / _COMPLETE).exists()


@dataclass(frozen=True)
class Build:
    folder: Path
    lock: Lock
    say: ProgressFn

    def run(self, step: str, argv: Sequence[object], env: Mapping[str, str]) -> None:
        """Run one step, showing its latest output now and then."""
        self.say(step)
        log = self.folder.with_name(f"{self.folder.name}.log")
        log.unlink(missing_ok=True)
        follower, command = LogFollower(log), Command([str(word) for word in argv], env, log)
        last_line = ""
        start = reported = time.monotonic()

        def report_progress() -> None:
            nonlocal last_line, reported
            for line in follower.new_lines():
                if "WARNING" not in line:
                    last_line = line
            if (now := time.monotonic()) - reported > REPORT_INTERVAL_S:
                reported = now
                self.say(f"  {now - start:3.0f} s  {last_line.strip()[:70]}")

        # Under the lock: a pip that outlived us would write into the next build.
        with ProcessTree([command], [self.lock]) as tree:
            code = tree.wait(BUILD_TIMEOUT_S, report_progress)
        if code is None:
            raise InfrastructureError(f"{step}: not done in {BUILD_TIMEOUT_S} s; see {log}")
        if code:
            last_line = [last_line, *follower.new_lines()][-1]
            raise InfrastructureError(f"{step} failed: {last_line.strip()}; see {log}")


def build_once(folder: Path, build: Callable[[Build], None], say: ProgressFn) -> Path:
    if is_built(folder):
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with _wait_for_lock(folder, say) as lock:
            if not is_built(folder):
                if folder.exists():
                    say(f"discarding the unfinished {folder}")
                    shutil.rmtree(folder)
                folder.mkdir()
                build(Build(folder, lock, say))
                (folder / _COMPLETE).touch()
    except OSError as error:
        raise InfrastructureError(
            f"cannot build {folder}: {error.strerror}; MOE_HARNESS_CACHE moves the cache"
        ) from None
    return folder


def _wait_for_lock(folder: Path, say: ProgressFn) -> Lock:
    path = folder.with_name(f"{folder.name}.lock")
    deadline = time.monotonic() + BUILD_TIMEOUT_S
    if not (lock := try_lock(path)):
        say(f"waiting for another process to build {folder}")
    while not (lock := lock or try_lock(path)):
        if time.monotonic() > deadline:
            raise InfrastructureError(f"another process has held {path} for {BUILD_TIMEOUT_S} s")
        time.sleep(0.2)
    return lock
