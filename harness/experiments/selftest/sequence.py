"""The steps in their order, with a look at GPU memory before the first and after each."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from harness.core.attempt_folders import AttemptFolder, writing_evidence_to
from harness.core.errors import GpuBusyError, InputError
from harness.core.outputs import write_json, write_text
from harness.core.progress import ProgressFn
from harness.core.records import timestamp
from harness.experiments.selftest.archive import write_archive
from harness.experiments.selftest.commands import Commands
from harness.experiments.selftest.describe import describe_selftest
from harness.experiments.selftest.host_steps import check_host, try_expert_parallel
from harness.experiments.selftest.record import SelftestRecord, Step
from harness.experiments.selftest.server_steps import servings, try_serving
from harness.runtime.host.gpu_memory import MemoryLevel, wait_until_idle
from harness.runtime.options import RunOptions
from harness.serving.engine_choice import find_engine


def run_selftest(
    options: RunOptions, server_args: Sequence[str], say: ProgressFn
) -> SelftestRecord:
    runner = options.runner
    if runner.nodes > 1:
        raise InputError(
            f"selftest checks one machine, and {runner.name} is a cluster; "
            "run it on each node, with that node's own profile"
        )
    started_at, began = timestamp(), time.monotonic()
    engine = find_engine(options, say)
    folder = AttemptFolder.create(options.out / "selftest").path
    steps = list(_steps(Commands(options, server_args, folder, say)))
    record = SelftestRecord(
        runner=runner.name,
        engine=str(engine.source),
        started_at=started_at,
        seconds=round(time.monotonic() - began, 1),
        steps=steps,
        archive=str(archive := folder / "selftest.tar.gz"),
    )
    with writing_evidence_to(folder):
        write_json(folder / "selftest.json", record)
        write_text(folder / "selftest.txt", describe_selftest(record) + "\n")
        write_archive(folder, archive)
    return record


def _steps(commands: Commands) -> Iterator[Step]:
    # Each command has waited for the memory already.
    options = commands.options.with_brief_wait()
    yield from _timed("doctor", check_host, commands)
    yield (memory := _idle_memory(options, commands.say))
    level = MemoryLevel(options.gpus)

    jobs: list[tuple[list[str], Callable[[Commands], list[Step]]]] = [
        (["ep check"], partial(try_expert_parallel, "check")),
        (["ep bench"], partial(try_expert_parallel, "bench")),
        *((each.step_names, partial(try_serving, each)) for each in servings(options)),
    ]
    for names, job in jobs:
        if memory.outcome == "failed":
            yield from (Step(name, "not-run", "it needs idle GPUs") for name in names)
            continue
        yield from (steps := _timed(names[0], job, commands))
        if options.gpus:
            last = next(step for step in reversed(steps) if step.outcome != "not-run")
            held = level.wait_for_return(options.runner.release_timeout_s, commands.say)
            yield (memory := _memory_step(f"memory after {last.name}", held, "it has returned"))


def _timed(name: str, job: Callable[[Commands], list[Step]], commands: Commands) -> list[Step]:
    commands.say(name)
    began = time.monotonic()
    first, *others = job(commands)
    first.seconds = round(time.monotonic() - began - sum(step.seconds or 0 for step in others), 1)
    return [first, *others]


def _idle_memory(options: RunOptions, say: ProgressFn) -> Step:
    name, runner = "memory at the start", options.runner
    if runner.is_cpu:
        return Step(name, "skipped", "this runner has no GPU")
    if len(options.gpus) < runner.gpus:
        return _memory_step(name, f"{len(options.gpus)} of {runner.gpus} GPU(s) can be read", "")
    try:
        wait_until_idle(options.gpus, runner.idle_gib, runner.release_timeout_s, say)
    except GpuBusyError as error:
        return _memory_step(name, str(error), "")
    return _memory_step(name, None, f"{len(options.gpus)} GPU(s) are idle")


def _memory_step(name: str, fault: str | None, otherwise: str) -> Step:
    if not fault:
        return Step(name, "passed", otherwise)
    return Step(name, "failed", fault.rpartition(": ")[2], fault, None, is_machine_at_fault=True)
