"""Download the models that the tests need, before any GPU is booked."""

import argparse
import sys

from harness.cli import suite_flags
from harness.core.errors import ExitCode, HarnessError
from harness.suites.plugin import arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="*", metavar="PATH or ID", help="default: registered/")
    arguments.declare(parser.add_argument, "--suite", "--variant", "--engine-python")
    suite_flags.declare_selection(parser.add_argument)
    parser.add_argument("--runner", dest="moe_runner", metavar="NAME", help="only this runner's")


def execute(args: argparse.Namespace) -> int:
    from harness.core.progress import Progress
    from harness.runtime.provision.gsm8k_data import gsm8k_file
    from harness.serving.prefetch import prefetch_all
    from harness.suites.catalog import Catalog
    from harness.suites.discovered_launches import launches_to_prefetch

    catalog = Catalog(args)
    collected, launches = catalog.collected, list(launches_to_prefetch(catalog))
    if collected:
        launches += [launch for launch in collected.tests if not launch.registration.disabled]
    if not launches and collected and collected.has_kernel_tests:
        print("kernel tests need no model")
        return ExitCode.OK
    if not launches:
        why = "no launch was found; `list --launches` says why"
        print(why if catalog.sglang_parts else catalog.why_empty(), file=sys.stderr)
        return ExitCode.NOTHING_SELECTED
    code = ExitCode.OK
    for model, outcome in prefetch_all(launches, catalog.options, Progress().say):
        if isinstance(outcome, HarnessError):
            print(f"ERROR: {outcome}", file=sys.stderr)
            code = max(code, outcome.exit_code)
        else:
            print(f"{model.id}  {outcome}")
    root = catalog.options.root
    files = (root / launch.file for launch in launches)
    if any(b"checks.gsm8k" in file.read_bytes() for file in files if file.is_file()):
        try:
            print(f"GSM8K  {gsm8k_file()}")
        except HarnessError as error:  # a test may name its own copy
            print(f"warning: {error}", file=sys.stderr)
    return code
