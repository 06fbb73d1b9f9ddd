"""The servers of one part of a file: start each when it is asked for, and judge how they ended."""

import signal
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

from harness.core import secrets
from harness.core.attempt_folders import SERVER_LOG
from harness.core.errors import InfrastructureError, InputError
from harness.core.progress import ProgressFn, prefixed
from harness.core.registration import Launch
from harness.engines.command import CORE_BINDING_VARIABLE, cpu_env
from harness.engines.installation import Engine
from harness.engines.server_command import read_server_command, with_flags
from harness.runtime.host.gpu_memory import MemoryLevel
from harness.runtime.options import RunOptions
from harness.runtime.run_job import RunningJob
from harness.runtime.watch import EchoFn
from harness.serving.evidence import Evidence
from harness.serving.given_command import GivenCommand, added_flags, plan_given, start_given
from harness.serving.resolved_launch import resolve
from harness.suites.sglang.discovery.findings import FoundServer, Part
from harness.suites.sglang.launches import as_launch, env_on, launch_on
from harness.suites.sglang.registration import FileRegistration
from harness.suites.sglang.takeover.reuse import is_same_command, was_changed_by_a_request
from harness.suites.sglang.takeover.server import TakenServer

# A file that goes on for this long after its only server has failed is retrying its requests.
AFTERMATH_S = 120
# SGLang's combined tests pause for 20 s between two starts.
MAX_KEPT_S = 60
_WOULD_FAIL_AGAIN = ("gpu-oom", "kv-pool-too-small")

Reply = dict[str, object]


@dataclass(frozen=True)
class PartSettings:
    registration: FileRegistration
    part: Part
    options: RunOptions
    engine: Engine
    patience_s: float  # for a file that is silent after its server has failed


class PartServers:
    def __init__(
        self,
        settings: PartSettings,
        file_job: RunningJob,
        file_env: dict[str, str],
        say: ProgressFn,
    ) -> None:
        self.servers: list[TakenServer] = []
        self.starts = 0  # that the file asked for, whoever ran them
        self.has_ended_the_file = False
        self._settings, self._file_job, self._file_env, self._say = (
            settings,
            file_job,
            file_env,
            say,
        )
        self._kept: TakenServer | None = None  # the file has ended it, and will ask for it again
        self._memory_before = MemoryLevel([])
        self._starting, self._is_closed = threading.Lock(), False
        self._worked_at = self._kept_at = 0.0
        self._host_error: InfrastructureError | None = None

    @property
    def host_error(self) -> InfrastructureError | None:
        errors = (server.host_error for server in self.servers)
        return next(filter(None, errors), self._host_error)

    def start(
        self,
        argv: list[str],
        env: dict[str, str],
        cwd: str,
        needs_a_child: bool,
        awaits_ready: bool,
    ) -> Reply:
        """An empty reply lets the file run the command as it is."""
        if not (command := read_server_command(argv)):
            return {}
        secrets.learn_arguments(argv)
        given = GivenCommand(argv, env, cwd, command)
        with self._starting:
            self.starts += 1
            if server := self._take_kept(given):
                return self._reply(server)
            try:
                launch = self._launch_of(given)
                resolved = resolve(launch, self._settings.options)
                plan = plan_given(command, resolved, self._settings.engine)
            except InputError:  # a router, or flags that SGLang itself will refuse
                return {}
            if needs_a_child or not given.can_be_watched:
                return {"argv": with_flags(argv, added_flags(plan, resolved))}
            if self._is_closed or self._has_failed_for_memory(given):
                return {"error": True}
            try:
                server = self._start(given, launch)
            except InfrastructureError as error:
                self._host_error = error
                return {"error": True}
        if awaits_ready and command.role == "plain":  # its own limit begins once we reply
            server.wait_until(lambda: server.is_ready)
        server.wait_until(lambda: server.pid)
        return self._reply(server)

    def poll(self, number: int) -> Reply:
        server = self.servers[number]
        if server is self._kept:
            return {"exit_code": -signal.SIGKILL}
        server.is_known_dead = server.has_ended
        return {"exit_code": server.exit_code if server.is_known_dead else None}

    def stop(self, number: int) -> Reply:
        server = self.servers[number]
        if not self._release(server):
            # A test may end one of several servers to see the others cope, so it dies as asked.
            server.stop(at_once=len(self._living()) > 1)
            self._await_end(server)
        return self.poll(number)

    def signal(self, number: int, signal_number: int) -> Reply:
        server = self.servers[number]
        if signal_number not in (signal.SIGTERM, signal.SIGKILL):
            server.was_signalled = True
        elif self._release(server):
            return self.poll(number)
        server.send_signal(signal_number)
        return self.poll(number)

    def note_signal(self, pid: int) -> Reply:
        """The file is about to signal that process. 0 stands for one that we cannot know."""
        for server in self._living():
            if pid == server.pid:
                self._excuse_all()
            server.was_signalled |= not pid or server.owns(pid)
        return {}

    def must_end_the_file(self, echo: EchoFn) -> bool:
        """Called several times a second while the file runs."""
        watchdog = self._file_job.watchdog
        for server in list(self.servers):
            echo(output := server.log.new_bytes())
            if server.worked_at > self._worked_at or (output and server.failure):
                self._worked_at = time.monotonic()
                watchdog.note_progress()
            if self.host_error or server.has_certain_fault:
                return True
            if server.failure and watchdog.quiet_s > self._settings.patience_s:
                server.stop()  # the file may be waiting for a reply that will never come
        if (kept := self._kept) and time.monotonic() - self._kept_at > MAX_KEPT_S:
            kept.is_excused = True
            kept.stop()  # the file may be waiting for it to go
        if any(map(self._is_awaited_in_vain, self.servers)):
            return True
        last = self.servers[-1] if self.servers else None
        if not last or not last.failure or last.is_released or not last.is_ready or self._living():
            return False
        return time.monotonic() - (last.ended_at or 0) > AFTERMATH_S

    def close(self, is_interrupted: bool) -> None:
        self._is_closed = True
        try:
            for server in self._living():
                if not is_interrupted:
                    server.look_once_more()
            self._excuse_all()
            for server in self._living():
                server.stop()
            with self._starting:  # a start that was under way
                for server in self.servers:
                    server.stop()
                    server.join()
        except (KeyboardInterrupt, SystemExit):  # whoever signals now will not wait
            for server in self.servers:
                server.stop(at_once=True)
            raise

    def failed_server(self) -> TakenServer | None:
        """The first, unless it is a start that went well on a second try."""
        for number, server in enumerate(self.servers):
            later = (each for each in self.servers[number + 1 :] if each.is_ready)
            is_made_good = any(is_same_command(server.given, each.given) for each in later)
            if server.failure and (server.is_ready or not is_made_good):
                return server
        return None

    def _is_awaited_in_vain(self, server: TakenServer) -> bool:
        """Its start has failed, and the file waits for it without ever asking whether it lives."""
        is_unnoticed = bool(server.pid) and not (server.is_known_dead or server.is_released)
        if not (server.failure and server.ended_at and is_unnoticed) or server.is_ready:
            return False
        is_last = server is self.servers[-1] or server.given.server.role != "plain"
        return is_last and time.monotonic() - server.ended_at > self._settings.patience_s

    def _start(self, given: GivenCommand, launch: Launch) -> TakenServer:
        options, engine = self._settings.options, self._settings.engine
        if options.runner.is_cpu and CORE_BINDING_VARIABLE not in given.env:
            # Without it, SGLang takes only one rank for each NUMA node.
            binding = {CORE_BINDING_VARIABLE: cpu_env(launch.server_variant)[CORE_BINDING_VARIABLE]}
            started = replace(given, env=given.env | binding)
        else:
            started = given
        if not self._living():
            self._memory_before = MemoryLevel(self._file_job.leases[0].gpus)
        evidence, resolved = Evidence(launch, options), resolve(launch, options)
        say = prefixed(self._say, f"[{launch.variant.name}]  ")
        start = partial(start_given, started, resolved, engine, evidence, self._file_job, say)
        self.servers.append(server := TakenServer(given, evidence, start, say))
        return server

    def _reply(self, server: TakenServer) -> Reply:
        if not server.pid:
            return {"error": True}
        return {"server": self.servers.index(server), "pid": server.pid}

    def _release(self, server: TakenServer) -> bool:
        """The file is done with it. Returns whether it is kept for the file's next start."""
        if server.is_released:
            return server is self._kept
        server.look_once_more()
        server.is_released = True
        is_sound = server.is_ready and not (server.failure or server.was_signalled)
        is_wanted = self._living() == [server] and self._is_asked_for_again()
        log = server.evidence.folder / SERVER_LOG
        if is_sound and is_wanted and not was_changed_by_a_request(log):
            self._kept, self._kept_at = server, time.monotonic()
            return True
        self._excuse_all()
        return False

    def _is_asked_for_again(self) -> bool:
        """Only discovery can know. A server that is kept in vain would hold the GPUs."""
        if self._settings.part.needs_real_restarts:
            return False
        expected, done = self._expected_starts, self.starts
        return 0 < done < len(expected) and expected[done] is expected[done - 1]

    def _take_kept(self, given: GivenCommand) -> TakenServer | None:
        if not (server := self._kept):
            return None
        server.look_once_more()
        is_sound = not (server.failure or server.has_ended or server.is_excused)
        if is_sound and server.is_started_by(given) and server.flush_cache():
            self._say("the file asks for the same server again, so its cache is flushed instead")
            self._kept, server.is_released = None, False
            return server
        server.is_excused = True
        server.stop()
        self._await_end(server)
        self._kept = None
        return None

    def _await_end(self, server: TakenServer) -> None:
        server.join()
        if not self._living():
            timeout_s = self._settings.options.runner.release_timeout_s

            def say(message: str) -> None:
                self._file_job.watchdog.note_progress()
                self._say(message)

            if held := self._memory_before.wait_for_return(timeout_s, say, may_be_shared=True):
                server.evidence.record_unreleased([held])
                server.evidence.save()

    def _excuse_all(self) -> None:
        for server in self._living():
            server.is_excused = True

    def _living(self) -> list[TakenServer]:
        return [server for server in self.servers if not server.has_ended]

    def _has_failed_for_memory(self, given: GivenCommand) -> bool:
        for server in self.servers:
            is_hopeless = server.failure and server.failure.category in _WOULD_FAIL_AGAIN
            if is_hopeless and not server.is_ready and server.is_started_by(given):
                self._say("the same server has just failed to start, so it is not tried again")
                return True
        return False

    @cached_property
    def _expected_starts(self) -> Sequence[FoundServer]:
        starts = self._settings.part.starts
        return starts.get(self._settings.options.runner.name) or next(iter(starts.values()), ())

    def _launch_of(self, given: GivenCommand) -> Launch:
        """Under its discovered name and variables where it is that server, so that a lock fits."""
        file, part = self._settings.registration, self._settings.part
        runner, command = self._settings.options.runner, given.server
        for found in part.servers:
            is_same = (found.command.model, found.command.args) == (command.model, command.args)
            if is_same and found.env.items() <= given.env.items():
                return launch_on(runner, found, file)
        alike = [s for s in self._expected_starts if s.command.role == command.role]
        name = alike[0].name if len({s.name for s in alike}) == 1 else part.name
        own = {k: v for k, v in given.env.items() if self._file_env.get(k) != v}
        return as_launch(name, command, env_on(runner, own, file), file, [runner.name])
