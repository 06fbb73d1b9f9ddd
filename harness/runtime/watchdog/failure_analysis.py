"""From a sign of trouble to a verdict: the logs first, and what the processes show beyond them."""

import itertools
import signal
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from harness.core.attempt_folders import (
    NOTES_FILE,
)
from harness.core.outputs import write_text
from harness.core.records import Diagnosis, Suspect
from harness.diagnose.diagnosis import Reading, diagnose_logs
from harness.diagnose.hits import Hit
from harness.diagnose.order import is_final
from harness.diagnose.ranks import RankLayout
from harness.diagnose.signature import STRENGTH, Signature
from harness.diagnose.sources import LogReader
from harness.runtime.watchdog import snapshot
from harness.runtime.watchdog.job import Job, JobSnapshot
from harness.runtime.watchdog.monitor import Sign
from harness.runtime.watchdog.roster import Member
from harness.runtime.watchdog.suspects import find_suspects

HANGS = ("stall", "collective-timeout", "scheduler-watchdog", "ep-timeout")
RECENT_S = 30
LAUNCHER_EXIT_S = 20


@dataclass
class Verdict:
    diagnosis: Diagnosis
    suspects: list[Suspect] = field(default_factory=list)
    stacks: list[str] = field(default_factory=list)  # a line for each group of equal ones
    has_lost_a_node: bool = False

    @property
    def is_hang(self) -> bool:
        return self.diagnosis.category in HANGS


def add_note(folder: Path, note: str) -> str:
    """What the harness saw goes into a log of its own, so that `diagnose` later agrees."""
    line = f"[moe-harness] {note}\n"
    with suppress(OSError):
        write_text(folder / NOTES_FILE, line, append=True)
    return line


@dataclass
class FailureAnalysis:
    job: Job
    folder: Path
    signatures: Sequence[Signature]
    layout: RankLayout | None
    _notes: str = ""
    _has_snapshot: bool = False

    def analyse(self, sign: Sign) -> Verdict:
        # A lost node is the cause of the others' errors, even if those show first.
        if lost := self.job.lost_nodes(make_sure=True):
            self.note(f"lost node {'; '.join(lost)}")
            return Verdict(self._read().diagnosis, has_lost_a_node=True)
        if sign.note:
            self.note(sign.note)
        if sign.kind == "failure":
            self._await_launchers_error()
            reading = self._read()
            dead = self._silent_death(reading)
            # Python's code for an uncaught exception, whose traceback need not name the rank.
            has_raised = dead and dead.exit_code == 1 and _is_plain_error(reading.cause)
            if dead and has_raised:
                reading.diagnosis.rank_label = dead.label
                reading.diagnosis.rank = (self.layout or RankLayout()).global_rank(dead.label)
            elif dead:
                self.note(f"died: {_describe_death(dead)}")
                reading = self._read()
            elif self._is_unexplained(reading.cause):
                self.note(self._describe_exit())
                reading = self._read()
            verdict = Verdict(reading.diagnosis)
            if dead:
                rank = reading.diagnosis.rank
                verdict.suspects = [Suspect(dead.pid, rank, dead.label, "died first", dead.node)]
            if not verdict.is_hang:
                return verdict
        return self._examine_hang(sign)

    def complete(self) -> None:
        """Take the snapshot, if the verdict did not need it."""
        if not self._has_snapshot:
            self._take_snapshot()

    def _await_launchers_error(self) -> None:
        """A launcher that fails kills its ranks and waits for them, and only then says why."""
        is_giving_up = any(member.is_killed_with_tree for member in self.job.census().dead)
        if self.layout and is_giving_up and not _is_decisive(self._read().cause):
            deadline = time.monotonic() + LAUNCHER_EXIT_S
            while not self.job.exit_codes() and time.monotonic() < deadline:
                time.sleep(0.05)

    def _examine_hang(self, sign: Sign) -> Verdict:
        job_snapshot = self._take_snapshot()
        states = job_snapshot.ranks
        groups = snapshot.group_by_stack(states)
        if sign.kind == "stall":
            where = ""
            if frame := next((group[0].stack[0] for group in groups if group[0].stack), None):
                where = f", in {Path(frame.file).name}:{frame.function}"
            # A timeout that the log reports, or the error that led to the stall, says more.
            if not _is_decisive(self._read().cause):
                self.note(f"stalled: no progress for {sign.quiet_s:g} s{where}")
        suspects = find_suspects(states, job_snapshot.collectives)
        named = self._read().diagnosis
        if named.rank is not None and sign.kind != "stopped":  # by the log, which saw it happen
            culprits = (state for state in states if state.rank == named.rank)
            suspects = [state.accused("is named by the log") for state in culprits]
        elif len(suspects) == 1 and sign.kind != "stopped":
            reason = suspects[0].reason
            name = next(state.name for state in states if state.accused(reason) == suspects[0])
            self.note(f"suspect: {name} {reason}")
        stacks = [": ".join(snapshot.describe_group(group, 1)) for group in groups]
        return Verdict(self._read().diagnosis, suspects, stacks)

    def _take_snapshot(self) -> JobSnapshot:
        self._has_snapshot = True
        job_snapshot = self.job.examine(self.layout or RankLayout())
        snapshot.save(job_snapshot.ranks, job_snapshot.gpus, self.folder)
        return job_snapshot

    def _silent_death(self, reading: Reading) -> Member | None:
        """The one process that died first and logged nothing, unless the log names a cause."""
        cause = reading.cause
        if _is_decisive(cause):
            return None
        has_complaints = bool(reading.diagnosis.reported_by)
        dead = [
            member
            for member in self.job.census().dead
            if time.monotonic() - (member.died_at or 0) < RECENT_S
            and not member.is_killed_with_tree
            and member.label not in reading.diagnosis.reported_by
            and (
                member.is_vital or member.exit_code or (member.exit_code is None and has_complaints)
            )
        ]
        first = [member for member in dead if member.died_at == dead[0].died_at]
        # When the launcher fails by itself, the deaths are its doing.
        if _is_plain_error(cause) and self.job.exit_codes():
            return None
        return first[0] if len(first) == 1 else None

    def _is_unexplained(self, cause: Hit | None) -> bool:
        """An error that was only logged may explain an exit code, but not a signal."""
        if cause and cause.signature.role == "record" and not is_final(cause):
            return all(code < 0 for code in self.job.exit_codes().values())
        return cause is None

    def _describe_exit(self) -> str:
        if codes := self.job.exit_codes():
            node, code = next(iter(codes.items()))
            name = "the command"
            if len(self.job.logs) > 1:
                name = f"the launcher of node {node}"
            return f"{'died' if code < 0 else 'exited'}: {name} {_ending(code)}"
        return f"died: {len(self.job.census().dead)} processes ended at once"

    def note(self, note: str) -> None:
        self._notes += add_note(self.folder, note)

    def _read(self) -> Reading:
        files = [str(log) for log in self.job.logs if log.exists()]
        notes = str(self.folder / NOTES_FILE), iter([self._notes.encode(errors="replace")])
        logs = itertools.chain(LogReader(accepts_binary=True).logs(files), [notes])
        return diagnose_logs(logs, self.signatures, self.layout)


def _is_decisive(cause: Hit | None) -> bool:
    if not cause:
        return False
    is_crash = cause.signature.role == "error" and is_final(cause) and cause.event.ended_a_rank
    return is_crash or STRENGTH[cause.signature.role] <= STRENGTH["timeout"]


def _is_plain_error(cause: Hit | None) -> bool:
    return cause is not None and cause.signature.role in ("verdict", "error")


def _describe_death(member: Member) -> str:
    if member.exit_code is None:
        return f"{member} ended"
    return f"{member} {_ending(member.exit_code)}"


def _ending(code: int) -> str:
    with suppress(ValueError):
        return f"was ended by {signal.Signals(-code).name}"
    return f"exited with code {code}"
