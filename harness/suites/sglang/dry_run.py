"""What a run of SGLang's files would start, as lines for bash."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache

from harness.core.errors import InfrastructureError, InputError
from harness.core.progress import ProgressFn
from harness.core.secrets import learn, learn_arguments
from harness.engines.installation import Engine
from harness.engines.server_command import with_flags
from harness.runtime.nodes.machines import ProcessSpec
from harness.runtime.options import RunOptions
from harness.serving.engine_choice import find_engine
from harness.serving.given_command import added_flags, plan_given
from harness.serving.planning import make_plan
from harness.serving.resolved_launch import resolve
from harness.serving.shell import as_shell, preview_shell
from harness.suites.sglang.discovery.findings import FoundServer
from harness.suites.sglang.file_attempt import command_for
from harness.suites.sglang.launches import launch_on
from harness.suites.sglang.parts import FilePart
from harness.suites.sglang.stand_in_checks import launches_alone
from harness.suites.sglang.tree import SglangTree


def dry_run_lines(
    tree: SglangTree, units: Sequence[FilePart], options: RunOptions, say: ProgressFn
) -> Iterator[str]:
    engine = cache(lambda: find_engine(options, say, dry_run=True))
    for unit in (unit for unit in units if unit.registration.disabled is None):
        if options.has_dummy_weights:
            yield from _lines_without_file(unit, options)
        elif not unit.part:
            yield shlex.join(command_for(tree, unit.file, options.engine_python or "python3"))
        elif not unit.servers:
            yield _comment(f"{unit.id} starts no server")
        else:
            for_here = [server for server in unit.servers if options.runner.name in server.runners]
            for server in for_here or unit.servers:
                yield from _server_lines(server, unit, options, engine())


def _server_lines(
    server: FoundServer, unit: FilePart, options: RunOptions, engine: Engine
) -> Iterator[str]:
    command = server.command
    learn(server.env)
    learn_arguments(command.words)
    yield _comment(server.id)
    argv = [str(engine.python), "-m", command.program, *command.words]
    if server.why_out_of_reach:
        yield _comment(f"{server.why_out_of_reach}, with the settings of this command")
    else:
        with suppress(InputError):  # a router
            resolved = resolve(launch_on(options.runner, server, unit.registration), options)
            plan = plan_given(command, resolved, engine)
            argv = with_flags(argv, added_flags(plan, resolved))
            notes = [f"--mem-fraction-static: {plan.fraction}", *plan.remarks, *plan.warnings]
            yield from map(_comment, notes)
    yield as_shell([ProcessSpec(argv, server.env)])


def _lines_without_file(unit: FilePart, options: RunOptions) -> Iterator[str]:
    for launch in launches_alone(unit, options):
        if isinstance(launch, str):
            yield _comment(f"{unit.id}: {launch}")
            continue
        notes = [launch.id]
        try:
            plan = make_plan(resolve(launch, options), notes.append, dry_run=True)
        except InfrastructureError as error:  # a config that cannot be fetched
            yield _comment(f"{launch.id}: {error}")
            continue
        notes += [f"--mem-fraction-static: {plan.fraction}", *plan.remarks, *plan.warnings]
        yield from map(_comment, notes)
        yield preview_shell(plan, options)


def _comment(text: str) -> str:
    return "\n".join(f"# {line}" for line in text.splitlines())
