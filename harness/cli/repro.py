"""Replay a failure on this machine, from its evidence, its launch's id or an SGLang log."""

import argparse
import sys

from harness.cli.output import declare_json, print_json
from harness.core.errors import ExitCode
from harness.core.paths import as_typed, project_root
from harness.suites.plugin import arguments

_OF_RUN_ALONE = (
    *("--suite", "--variant", "--keep-server", "--server-url"),
    *("--max-attempts", "--retry-wait-seconds", "--history"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="EVIDENCE, ID or LOG")
    add(
        "--repeat",
        type=arguments.count,
        default=1,
        metavar="N",
        help="run N times, for a rare fault",
    )
    add("--model", metavar="ID or DIR", help="the model, where the original's path is not here")
    add("--allow", action="append", default=[], metavar="FLAG", help="replay a withheld flag")
    add("--trust-remote-code", action="store_true", help="the same as --allow=--trust-remote-code")
    declare_json(add)
    arguments.declare(add, *(flag for flag in arguments.OPTIONS if flag not in _OF_RUN_ALONE))


def execute(args: argparse.Namespace) -> int:
    from harness.core.progress import Progress
    from harness.core.runner import CPU, load_runners
    from harness.diagnose.diagnosis import project_signatures
    from harness.experiments.repro.describe import (
        describe_outcome,
        describe_preview,
        outcome_as_json,
    )
    from harness.experiments.repro.original import read_original
    from harness.experiments.repro.replay import Replay
    from harness.suites.plugin.choices import out_folder, settings_from

    root, progress = project_root(), Progress()
    signatures = project_signatures(root, args.moe_signatures)
    original = read_original(args.source, signatures, out_folder(args, root))
    runners = load_runners(root)
    args.moe_solo |= original.is_solo and not args.moe_rehearse
    if not args.moe_runner:
        needs_its_runner = args.moe_solo or (original.is_on_cluster and not args.moe_rehearse)
        if needs_its_runner and original.runner in runners:
            args.moe_runner = original.runner
        elif original.is_cpu:
            args.moe_runner = CPU
    options = settings_from(args, root, out_folder(args, root), runners)
    allowed = list(args.allow)
    if args.trust_remote_code:
        allowed.append("--trust-remote-code")
    model = as_typed(args.model) if args.model else None
    replay = Replay(original, options, model, allowed)
    preview = replay.preview()
    text = sys.stderr if args.json else sys.stdout
    print(describe_preview(replay, preview), file=text, flush=True)
    try:
        if not args.moe_dry_run:
            replay.check_possible()
            for number in range(1, args.repeat + 1):
                say = progress.about(f"run {number} of {args.repeat}")
                diagnosis = replay.run_once(say, keep_pass=args.repeat == 1)
                say(diagnosis.category if diagnosis else "passed")
    finally:  # an interrupted series of runs still has a result
        if replay.tally.runs:
            print(describe_outcome(replay), file=text)
        if args.json and (replay.tally.runs or args.moe_dry_run):
            print_json(outcome_as_json(replay, preview))
    return ExitCode.FAILED if replay.tally.failures else ExitCode.OK
