"""Show what changed between a run that passed and a later one, the likeliest cause first."""

import argparse
from pathlib import Path

from harness.cli.output import declare_json, print_json
from harness.core.errors import ExitCode, InputError
from harness.core.paths import project_root
from harness.suites.plugin import arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("green", type=Path, metavar="GREEN", help="a run's folder, an attempt's, or an SGLang log")
    add("red", type=Path, metavar="RED", help="the later one; - reads a log from standard input")
    arguments.declare(add, "--signatures")
    declare_json(add)


def execute(args: argparse.Namespace) -> int:
    from harness.diagnose.diagnosis import project_signatures
    from harness.results.report.diff import describe_diff, diff_of
    from harness.results.report.diff_inputs import read_pairs
    from harness.results.runs.visible import visible

    if args.green == args.red == Path("-"):
        raise InputError("only one of the two can come from standard input")
    signatures = project_signatures(project_root(), args.moe_signatures)
    pairs = read_pairs(args.green, args.red, signatures)
    diff = diff_of(pairs)
    if args.json:
        print_json(diff)
    else:
        print(visible(describe_diff(diff, len(pairs.sides))))
    return ExitCode.OK
