"""Start a project: a root marker, a profile, an example test and, on request, the workflows."""

import argparse
from pathlib import Path

from harness.cli.output import declare_json, print_json
from harness.core.errors import ExitCode


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", nargs="?", type=Path, default=Path(), metavar="DIR", help="default: this folder")
    add("--workflows", action="store_true", help="also GitHub's workflows, with all that they call")
    add("--runner", metavar="NAME", help="a profile to set the project up for (default: detected)")
    declare_json(add)


def execute(args: argparse.Namespace) -> int:
    from harness.suites.scaffold.describe import describe_outcome
    from harness.suites.scaffold.project import init_project

    outcome = init_project(args.folder, args.runner, args.workflows)
    if args.json:
        print_json(outcome)
    else:
        print(describe_outcome(outcome))
    return ExitCode.OK
