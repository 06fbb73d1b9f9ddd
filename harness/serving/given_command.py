"""Serve a command that a test wrote itself: its own flags, variables and port, under our watch."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from harness.core.flags import Flags
from harness.core.progress import ProgressFn
from harness.engines.client import Client
from harness.engines.command import HOST, fraction_flags
from harness.engines.installation import Engine
from harness.engines.server_command import ServerCommand, with_flags
from harness.engines.spelling import Spelling
from harness.runtime.job_spec import HostCheck, JobSpec
from harness.runtime.nodes.machines import ProcessSpec
from harness.runtime.run_job import RunningJob, run_job
from harness.serving.evidence import Evidence
from harness.serving.job_spec import traits_of
from harness.serving.modes.real import with_fraction
from harness.serving.plan import Plan
from harness.serving.readiness import PassiveClient, is_listened_on
from harness.serving.recorder import ServerRecorder
from harness.serving.resolved_launch import ResolvedLaunch
from harness.serving.start_up import start_up

DEFAULT_PORT = 30000
# For a server that the test has just killed by itself.
PORT_WAIT_S = 10
# The test holds the lease, and may use the GPUs too or have started another server.
_RULES_FOR_IDLE_GPUS = ("gpu-busy", "gpu-shared")


@dataclass(frozen=True)
class GivenCommand:
    argv: list[str]
    env: dict[str, str]  # the whole environment
    cwd: str
    server: ServerCommand

    @property
    def host(self) -> str:
        host = self.server.value("--host")
        return HOST if host in (None, "0.0.0.0") else str(host)

    @property
    def port(self) -> int:
        if self.server.value("--port"):
            return self.server.size("--port")
        return DEFAULT_PORT

    @property
    def can_be_watched(self) -> bool:
        """Whether it has ranks of its own, all on this machine, behind plain HTTP."""
        server = self.server
        is_http = not any(word.startswith(("--grpc", "--smg", "--ssl")) for word in server.words)
        is_whole = server.program == "sglang.launch_server" and server.size("--nnodes") == 1
        return is_http and is_whole and server.role != "encoder" and ":" not in self.host


@dataclass(frozen=True)
class GivenServer:
    running: RunningJob
    client: Client
    resolved: ResolvedLaunch
    evidence: Evidence

    def wait_until_ready(self, say: ProgressFn, on_tick: Callable[[], None]) -> None:
        options, watchdog = self.resolved.options, self.running.watchdog
        timeout_s = self.resolved.start_timeout_s
        start_up(self.running, self.client, timeout_s, self.evidence, say, on_tick)
        watchdog.kills_on_verdict = False  # the test may have meant it to fail
        # Every rank's loop must answer this, and unlike a token it is safe after any request.
        watchdog.start_serving(
            options.serving_stall_s,
            lambda: self.client.await_any_reply("/server_info"),
        )


def plan_given(server: ServerCommand, resolved: ResolvedLaunch, engine: Engine) -> Plan:
    """Its `flags` are the test's. `added_flags` has all that the harness changes."""
    variant = resolved.launch.server_variant
    plan = Plan(
        engine=engine,
        spelling=Spelling({}),
        variant=variant,
        gpu_count=0 if resolved.options.runner.is_cpu else server.gpus,
        model_path=resolved.launch.model.id,
        flags=server.flags,
        env=resolved.env,
        fraction=resolved.given_fraction,
        api_key=server.value("--api-key"),
    )
    return replace(with_fraction(plan, resolved), flags=server.flags)


def added_flags(plan: Plan, resolved: ResolvedLaunch) -> Flags:
    flags = resolved.options.engine_flags
    if plan.fraction.source == "test":
        return flags
    return fraction_flags(plan.fraction.value) | flags


@contextmanager
def start_given(
    given: GivenCommand,
    resolved: ResolvedLaunch,
    engine: Engine,
    evidence: Evidence,
    within: RunningJob,
    say: ProgressFn,
) -> Iterator[GivenServer]:
    """Yields as soon as the process exists, since a test may start several side by side."""
    options = resolved.options
    with evidence.recording():
        plan = plan_given(given.server, resolved, engine)
        for remark in plan.remarks:
            say(remark)
        process = ProcessSpec(
            with_flags(given.argv, added_flags(plan, resolved)),
            {name: value for name, value in given.env.items() if os.environ.get(name) != value},
            cwd=given.cwd,
            may_repeat_ranks=True,
            unset=[name for name in os.environ if name not in given.env],
        )
        spec = JobSpec(
            processes=lambda leases: [process],
            stall_s=options.starting_stall_s,
            within=within.machines.share(within.leases, evidence.folder),
            meter=within.meter,
            host_check=HostCheck(
                traits=[trait for trait in traits_of(plan, options) if trait != "registered"],
                python=str(engine.python),
                engine_env=dict(engine.env),
                env=process.env,
                skipped_rules=_RULES_FOR_IDLE_GPUS,
            ),
            server_layout=plan.rank_layout,
        )
        # A test may count its server's requests, or serve a model that generates nothing.
        client = PassiveClient(f"http://{given.host}:{given.port}", plan.api_key)
        deadline = time.monotonic() + PORT_WAIT_S
        while is_listened_on(given.host, given.port) and time.monotonic() < deadline:
            time.sleep(0.1)
        recorder = ServerRecorder(evidence, plan, url=client.url)
        with run_job(spec, options, evidence.folder, say, recorder) as running:
            yield GivenServer(running, client, resolved, evidence)
