"""Try a new machine in minutes, with no checkpoint, and pack the evidence."""

import argparse

from harness.cli.output import declare_json, print_json
from harness.suites.plugin import arguments

_FOR_SERVERS = ("--engine-version", "--engine-arg")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    own = ("--runner", "--out", "--engine-python", "--lease-dir")
    arguments.declare(parser.add_argument, *own, *_FOR_SERVERS)
    declare_json(parser.add_argument)


def execute(args: argparse.Namespace) -> int:
    from harness.core.progress import Progress
    from harness.experiments.selftest.describe import describe_selftest
    from harness.experiments.selftest.sequence import run_selftest
    from harness.suites.plugin.choices import options_here

    for_servers = [arg for arg in arguments.as_pytest_args(args) if arg.startswith(_FOR_SERVERS)]
    record = run_selftest(options_here(args), for_servers, Progress().say)
    if args.json:
        print_json(record)
    else:
        print(describe_selftest(record))
    return record.exit_code
