"""The servers behind the fixture."""

import time
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import PurePath
from typing import Any

import pytest

from harness.core.errors import (
    GpuBusyError,
    HarnessError,
    HostUnusableError,
    NodeLostError,
    ServerError,
)
from harness.core.progress import ProgressFn
from harness.core.records import Attempt, Diagnosis
from harness.core.registration import Launch
from harness.serving.evidence import Evidence
from harness.serving.lifecycle import serve
from harness.serving.live_server import LiveServer
from harness.serving.resolved_launch import resolve
from harness.serving.retries import Retries
from harness.serving.server import Server
from harness.suites.plugin.context import Context, launch_of
from harness.suites.plugin.interrupts import Interrupts
from harness.suites.plugin.xdist_channel import Halt, Refusal

NOT_RUN = "not run: the machine is unusable"

SERVERS = pytest.StashKey["Servers"]()


class Servers:
    def __init__(self, context: Context, interrupts: Interrupts) -> None:
        self._context, self._interrupts = context, interrupts
        self._evidence: dict[Launch | None, list[Evidence]] = {}
        self._started: dict[Launch | None, LiveServer] = {}
        self._endings: dict[Launch | None, Callable[[], None]] = {}

    def provide(self, launch: Launch) -> Iterator[Server]:
        context = self._context
        self._skip_if_halted()  # again: the previous server was stopped just now
        say = context.progress.about(PurePath(launch.id).name)
        server = None
        try:
            with ExitStack() as stack:
                server = self._started[launch] = self._start(launch, stack, say)
                server.check_results = context.check_results
                yield Server(server)
                if not self._interrupts.received:
                    with suppress(HarnessError):  # the last test's teardown reports the verdict
                        server.check_survived()
                if context.option.moe_keep_server:
                    self._keep(server, say)
        except GpuBusyError as error:
            context.channel.post(
                Refusal(launch.id, str(error), self.attempts_of(launch)[-1].folder)
            )
            pytest.skip(NOT_RUN)
        except HostUnusableError as error:
            context.channel.post(Halt(launch.id, str(error), self.attempts_of(launch)[-1].folder))
            if server is None:
                if isinstance(error.__context__, ServerError):  # the start had failed already
                    raise error.__context__ from None
                pytest.skip(NOT_RUN)

    def _start(self, launch: Launch, stack: ExitStack, say: ProgressFn) -> LiveServer:
        context, option = self._context, self._context.option
        retries = Retries(option.moe_max_attempts, option.moe_retry_wait_seconds)
        attempts = self._evidence[launch] = []
        options = context.options
        if context.channel.read(Refusal):
            options = options.with_brief_wait()
        resolved = resolve(launch, options)
        while True:
            evidence = Evidence(launch, context.options)
            attempts.append(evidence)
            try:
                if context.external:
                    return stack.enter_context(context.external.attach(resolved, evidence))
                return stack.enter_context(serve(resolved, evidence, say))
            except (GpuBusyError, HostUnusableError):
                raise
            except HarnessError:
                if not retries.wait_for_another(evidence.attempt.diagnosis, len(attempts), say):
                    raise

    def _keep(self, server: LiveServer, say: ProgressFn) -> None:
        if self._interrupts.received:
            return
        try:
            with suppress(ServerError, NodeLostError):
                say(f"still serving at {server.url}; Ctrl-C stops it")
                if server.api_key:
                    say("it wants a key; choose your own with --engine-arg=--api-key=KEY")
                while True:
                    server.check_alive()
                    time.sleep(0.2)
            say(f"the server has exited; see {server.evidence_folder}")
        except KeyboardInterrupt:
            self._interrupts.received = None  # the way to finish, so the tests' verdict stands

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if self._context.launches_of(item) and not item.get_closest_marker("skip"):
            self._skip_if_halted()

    @pytest.hookimpl(tryfirst=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[object], request: Any) -> None:
        if isinstance(launch := getattr(request, "param", None), Launch):
            self._endings.setdefault(launch, partial(fixturedef.finish, request))

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_teardown(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> Generator[None]:
        """pytest would end a launch in the next one's set-up, and blame that for any error."""
        try:
            return (yield)
        finally:
            is_last = not nextitem or launch_of(nextitem) is not launch_of(item)
            if is_last and (end := self._endings.pop(launch_of(item), None)):
                end()

    def _skip_if_halted(self) -> None:
        if self._context.channel.read(Halt):
            pytest.skip(NOT_RUN)

    def server_of(self, launch: Launch | None) -> LiveServer | None:
        return self._started.get(launch)

    def attempts_of(self, launch: Launch | None) -> list[Attempt]:
        return [evidence.attempt for evidence in self._evidence.get(launch, [])]

    def record_failed_test(self, launch: Launch | None, diagnosis: Diagnosis) -> None:
        for evidence in self._evidence.get(launch, [])[-1:]:
            evidence.record_failed_test(diagnosis)
