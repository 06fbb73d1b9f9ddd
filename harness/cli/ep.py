"""Check and time the moving of tokens between experts, with no model."""

import argparse
from collections.abc import Callable
from typing import Any

from harness.cli.output import declare_json, print_json
from harness.core.errors import ExitCode
from harness.core.paths import project_root
from harness.suites.plugin import arguments

_OF_RUN = (
    *("--runner", "--out", "--engine-python", "--stall"),
    *("--signatures", "--ignore-host", "--lease-dir", "--lease-timeout"),
)
_SHAPE = {
    "tokens": "of each rank (default: 4096, or 256 on the CPU)",
    "hidden": "channels (default: 7168, or 512 on the CPU)",
    "experts": "in all (default: 256)",
    "topk": "experts for each token (default: 8)",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(metavar="ACTION", dest="action", required=True)
    summaries = {
        "check": "Hold dispatch, combine and all-reduce to a plain-torch reference.",
        "bench": "Time them and each pair of ranks, and judge that against the runner.",
        "traffic": "Work out the bytes on each kind of link, with no GPU.",
    }
    check, bench, traffic = (
        actions.add_parser(name, help=text, description=text, allow_abbrev=False)
        for name, text in summaries.items()
    )
    for sub in (check, bench):
        _add_trial_arguments(sub.add_argument, is_check=sub is check)
    _add_traffic_arguments(traffic)
    for sub in (check, bench, traffic):
        for name, meaning in _SHAPE.items():
            sub.add_argument(f"--{name}", type=arguments.count, metavar="N", help=meaning)
        declare_json(sub.add_argument)


def execute(args: argparse.Namespace) -> int:
    if args.action == "traffic":
        return _traffic(args)
    return _trial(args)


def _add_trial_arguments(add: Callable[..., object], is_check: bool) -> None:
    add(
        "--backend",
        metavar="NAME",
        help="kernels (the default on one GPU node), torch, deepep or deepep-elastic",
    )
    if is_check:
        add("--ranks", type=counts, metavar="N,...", help="default: 2,4,8, up to every GPU")
        modes = "bf16, fp8, low-latency, graph, all-reduce (default: all it has)"
    else:
        add("--ranks", type=counts, metavar="N", help="default: every GPU, or 8 streams on one")
        modes = "bf16, fp8, low-latency, all-reduce (default: all it has)"
    add("--mode", dest="modes", type=lambda text: text.split(","), metavar="NAME,...", help=modes)
    add("--streams", action="store_true", help="ranks are streams of one process, on one GPU")
    wait = "the longest that a kernel waits (default: 10)"
    add("--timeout", dest="timeout_s", type=arguments.positive, metavar="SECONDS", help=wait)
    add("--seed", type=int, metavar="N", help="of the inputs and the jitter (default: 0)")
    if is_check:
        add("--repeat", type=arguments.count, metavar="N", help="then soak for so many rounds")
        faults = "missing-rank, dropped-signal or flipped-bit, to see that the check fails"
        add("--inject", metavar="FAULT[:RANK[:OPERATION]]", help=faults)
    arguments.declare(add, *_OF_RUN)


def _add_traffic_arguments(parser: argparse.ArgumentParser) -> None:
    add, count = parser.add_argument, arguments.count
    add("--runner", required=True, metavar="NAME", help="the profile that gives the links' speeds")
    add("--ep", required=True, type=count, metavar="N", help="ranks")
    add(
        "--gpus-per-node", type=count, metavar="G", help="that share NVLink (default: the runner's)"
    )
    add("--max-nodes", type=count, default=4, metavar="N", help="for each token (default: 4)")
    add("--dtype", choices=("fp8", "bf16"), default="fp8", help="a combine is like bf16")
    reported = parser.add_mutually_exclusive_group().add_argument
    for link in ("rdma", "nvlink"):
        reported(f"--reported-{link}", type=arguments.positive, metavar="GBPS", help="by DeepEP")


def counts(text: str) -> list[int]:
    return [arguments.count(part) for part in text.split(",")]


def _given(args: argparse.Namespace, *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(args, name, None)) is not None}


def _trial(args: argparse.Namespace) -> int:
    from harness.core.progress import Progress
    from harness.ep.arrangement import EpRequest
    from harness.ep.describe import describe_outcome
    from harness.ep.trial import run_trial
    from harness.suites.plugin.choices import options_here

    request, options = EpRequest(**_given(args, *vars(EpRequest()))), options_here(args)
    folder = options.out / "ep" / args.action
    outcome = run_trial(args.action, request, options, folder, Progress().say)
    if args.json:
        print_json(outcome)
    else:
        print(describe_outcome(outcome))
    if outcome.has_lost_a_node:
        return ExitCode.INFRASTRUCTURE
    if outcome.outcome != "passed":
        return ExitCode.FAILED
    return ExitCode.OK


def _traffic(args: argparse.Namespace) -> int:
    from harness.core.runner import load_runners, runner_named
    from harness.ep.describe import describe_traffic
    from harness.ep.job import EpShape
    from harness.ep.traffic import FABRICS, Topology, model_traffic

    runner = runner_named(args.runner, load_runners(project_root()))
    topology = Topology.of(args.ep, args.gpus_per_node or runner.gpus_on_one_nvlink)
    figures = ((link, getattr(args, f"reported_{link}")) for link in FABRICS)
    reported = next((figure for figure in figures if figure[1]), None)
    shape = EpShape(**_given(args, *_SHAPE))
    traffic = model_traffic(runner, topology, shape, args.dtype == "fp8", args.max_nodes, reported)
    if args.json:
        print_json(traffic)
    else:
        print(describe_traffic(traffic))
    return ExitCode.OK
