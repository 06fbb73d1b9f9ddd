"""Run any command under the watchdog, and explain its failure or its hang."""

import argparse
import math
import sys
from pathlib import Path

from harness.cli.output import declare_json, print_json
from harness.core.errors import ExitCode, InputError
from harness.core.paths import project_root
from harness.suites.plugin import arguments

STALL_S = 300


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.declare(parser.add_argument, "--stall", "--out", "--signatures")
    parser.add_argument(
        "--timeout",
        type=arguments.positive,
        default=math.inf,
        metavar="SECONDS",
        help="treat it as hung after this long, whatever it prints",
    )
    declare_json(parser.add_argument)
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="-- COMMAND")


def execute(args: argparse.Namespace) -> int:
    from harness.core.files import near
    from harness.core.progress import Progress
    from harness.core.records import Diagnosis
    from harness.diagnose.diagnosis import project_signatures
    from harness.runtime.watch import watch_command
    from harness.runtime.watchdog.describe import describe_verdict

    argv = args.command
    if argv[:1] == ["--"]:
        argv = argv[1:]
    if not argv:
        raise InputError("name the command after --, as in: moe-harness watch -- torchrun ...")
    stream = (sys.stderr if args.json else sys.stdout).buffer

    def echo(output: bytes) -> None:
        stream.write(output)
        stream.flush()

    signatures = project_signatures(project_root(), args.moe_signatures)
    out, stall_s = Path(args.moe_out or "out"), args.moe_stall or STALL_S
    verdict, folder = watch_command(
        argv, out, signatures, stall_s, echo, args.timeout, Progress().say
    )
    if verdict:
        print(f"\n{describe_verdict(verdict)}\nevidence: {near(folder)}", file=sys.stderr)
    if args.json:
        report = {"outcome": "passed", "diagnosis": Diagnosis(), "suspects": []}
        if verdict:
            report["outcome"] = "hung" if verdict.is_hang else "failed"
            report |= {"diagnosis": verdict.diagnosis, "suspects": verdict.suspects}
        print_json(report | {"evidence": str(folder)})
    return ExitCode.FAILED if verdict else ExitCode.OK
