"""List the registered launches: each variant of our files, each registration of SGLang's."""

import argparse
import sys

from harness.cli import suite_flags
from harness.cli.output import declare_json, print_json
from harness.core.errors import ExitCode
from harness.suites.plugin import arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="*", metavar="PATH", help="default: registered/")
    arguments.declare(parser.add_argument, "--suite", "--variant")
    parser.add_argument("--runner", dest="moe_runner", metavar="NAME", help="only this runner's")
    suite_flags.declare_selection(parser.add_argument)
    declare_json(parser.add_argument)


def execute(args: argparse.Namespace) -> int:
    from harness.results.report.listing import launch_table
    from harness.suites.catalog import Catalog

    entries = (catalog := Catalog(args)).entries()
    if args.json:
        print_json({"tests": entries})
    elif entries:
        print(launch_table(entries))
    if not entries:
        print(catalog.why_empty(), file=sys.stderr)
        return ExitCode.NOTHING_SELECTED
    return ExitCode.OK
