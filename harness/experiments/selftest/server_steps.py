"""The steps that serve a made-up MoE. Two of them end with a fault, which saves two starts."""

import signal
from dataclasses import dataclass

from harness.core.model import TINY_MOE
from harness.core.outputs import write_text
from harness.core.records import Result, Run
from harness.core.variant import MTP, Variant
from harness.experiments.selftest.commands import Commands
from harness.experiments.selftest.record import Step
from harness.results.runs.results import read_results
from harness.runtime.options import RunOptions

# A rehearsal cuts it down, and its config ships with the package.
GPU_MODEL = "deepseek-ai/DeepSeek-V3"
MAX_RANKS = 8
# A rehearsal runs on any GPUs, but its test must name a runner that is wide enough.
WIDE_RUNNER = "8-gpu-h200"

_FILE = """\
from harness import MTP, Model, Variant, checks, register
from harness.experiments.selftest.faults import strike_last_rank

pytestmark = register(
    Model({model!r}),
    variants=[Variant(tp={variant.tp}, dp={variant.dp}, mtp={variant.mtp!r})],
    runners=[{runner!r}],
    suite="selftest",
)


def test_generates(server):
    checks.generates(server)
"""
_FAULT_TEST = """

def test_fault(server):
    strike_last_rank(server, {number})
"""


@dataclass(frozen=True)
class InjectedFault:
    name: str
    signal: signal.Signals
    category: str  # that the watchdog must give


@dataclass(frozen=True)
class Serving:
    name: str
    variant: Variant
    fault: InjectedFault | None = None

    @property
    def step_names(self) -> list[str]:
        if self.fault:
            return [self.name, self.fault.name]
        return [self.name]


def servings(options: RunOptions) -> list[Serving]:
    """As wide as the machine, to a power of two. One GPU or a CPU holds two ranks."""
    gpus = min(max(options.runner.gpus, 2), MAX_RANKS)
    ranks = 2 ** (gpus.bit_length() - 1)
    killed = InjectedFault("killed rank", signal.SIGKILL, "rank-died")
    stopped = InjectedFault("stopped rank", signal.SIGSTOP, "stall")
    return [
        Serving("TP", Variant(tp=ranks)),
        Serving("DP attention", Variant(tp=ranks, dp=ranks), killed),
        Serving("MTP", Variant(tp=ranks, dp=ranks, mtp=MTP(steps=2)), stopped),
    ]


def try_serving(serving: Serving, commands: Commands) -> list[Step]:
    options, stem = commands.options, serving.name.lower().replace(" ", "_")
    # Not test_*.py, or the project's own pytest would collect it.
    file, out = commands.folder / f"{stem}.py", commands.folder / stem
    write_text(file, _source(serving, options))
    args = [str(file), f"--out={out}", *commands.server_args]
    if not options.runner.is_cpu:
        args.append("--rehearse")
    # The project gives its profiles and rules, and nothing else.
    for arg in (f"--rootdir={options.root}", "--noconftest", "-oaddopts=", "-pno:cacheprovider"):
        args.append(f"--pytest-arg={arg}")
    ending = commands.run(stem, "run", *args)

    run = None
    if (out / "results.json").exists():
        run = read_results(out)
    if run and run.finished:
        served = _judge_serving(serving, run)
    else:
        served = ending.as_failure(serving.name)
    if not serving.fault:
        return [served]
    if not run or served.outcome != "passed":
        return [served, Step(serving.fault.name, "not-run", "it needs that server")]
    return [served, _judge_fault(serving.fault, serving.variant.tp - 1, run.results[1])]


def _source(serving: Serving, options: RunOptions) -> str:
    model, runner = GPU_MODEL, WIDE_RUNNER
    if options.runner.is_cpu:
        model, runner = TINY_MOE, options.runner.name
    source = _FILE.format(model=model, variant=serving.variant, runner=runner)
    if serving.fault:
        source += _FAULT_TEST.format(number=int(serving.fault.signal))
    return source


def _judge_serving(serving: Serving, run: Run) -> Step:
    # A machine's fault is a result of its own, after those of the tests.
    result = next((each for each in run.results[::-1] if each.id == each.launch), run.results[0])
    if result.outcome != "passed" or not result.attempt:
        details, is_error = result.details or result.message, result.outcome == "error"
        return Step(serving.name, "failed", result.message, details, None, is_error)
    ready_s = run.attempts[result.attempt].startup_s
    return Step(serving.name, "passed", f"{serving.variant.name} was ready in {ready_s:.0f} s")


def _judge_fault(fault: InjectedFault, rank: int, result: Result) -> Step:
    wanted, diagnosis = f"{fault.category} on rank {rank}", result.diagnosis
    found = "no failure"
    if diagnosis:
        found = f"{diagnosis.category} on rank {diagnosis.rank}"
    if found == wanted:
        return Step(fault.name, "passed", f"named as {found}", seconds=round(result.seconds, 1))
    summary = f"the harness saw {found}, and not {wanted}"
    return Step(fault.name, "failed", summary, f"{summary}\n{result.details}")
