"""Start one launch on two engines or two sets of flags by turns, and tell which is slower."""

import argparse
import sys
from contextlib import suppress
from typing import TYPE_CHECKING

from harness.cli.output import declare_json, print_json
from harness.core.errors import ExitCode, HarnessError
from harness.core.stats import MIN_SLACK
from harness.suites.plugin import arguments

if TYPE_CHECKING:
    from harness.experiments.compare.comparison import Comparison, Policy

MAX_ROUNDS = 6

_OF_A_SIDE = ("python", "version", "arg", "env")
_OF_RUN_ALONE = ("--suite", "--dry-run", "--keep-server", "--server-url", "--history")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "id",
        type=arguments.name,
        metavar="ID",
        help="a launch's id, or a pytest id to run that test at each start too",
    )
    add("--run-tests", action="store_true", help="run all of the launch's tests at each start")
    add(
        "--metric",
        type=arguments.name,
        action="append",
        default=[],
        metavar="NAME",
        help="judge only this metric; may be repeated (default: every speed but start-up's)",
    )
    add(
        "--tolerance",
        type=_percent,
        default=MIN_SLACK,
        metavar="PERCENT",
        help=f"a smaller change counts as none (default: {100 * MIN_SLACK:g})",
    )
    add(
        "--max-rounds",
        type=arguments.count,
        default=MAX_ROUNDS,
        metavar="N",
        help=f"a round starts each side twice (default: {MAX_ROUNDS})",
    )
    declare_json(add)
    for side in ("before", "after"):
        add = parser.add_argument_group(f'only for the side "{side}"').add_argument
        add(f"--{side}-python", type=arguments.name, metavar="PYTHON", help="as --engine-python")
        add(f"--{side}-version", type=arguments.name, metavar="VERSION", help="as --engine-version")
        add(f"--{side}-arg", action="append", default=[], metavar="FLAG", help="as --engine-arg")
        add(
            f"--{side}-env",
            action="append",
            default=[],
            metavar="NAME=VALUE",
            help="set a variable, such as PYTHONPATH; may be repeated",
        )
    add = parser.add_argument_group("for both sides, as for `run`").add_argument
    arguments.declare(add, *(flag for flag in arguments.OPTIONS if flag not in _OF_RUN_ALONE))


def execute(args: argparse.Namespace) -> int:
    from harness.cli.compare_subject import choose_subject
    from harness.core.attempt_folders import make_numbered_folder
    from harness.core.progress import Progress
    from harness.core.wrapping import wrapping
    from harness.experiments.compare.comparison import Comparison
    from harness.experiments.compare.machines import same_machines
    from harness.experiments.compare.sequential_test import SIDES
    from harness.experiments.compare.sides import make_side, read_settings
    from harness.suites.catalog import Catalog

    say = wrapping(Progress().say)
    settings = {
        side: read_settings(side, *(getattr(args, f"{side}_{name}") for name in _OF_A_SIDE))
        for side in SIDES
    }
    selection = {"paths": [args.id], "moe_suite": None, "hw": None, "nightly": False}
    catalog = Catalog(argparse.Namespace(**vars(args), **selection))
    sides = [make_side(side, settings[side], catalog.options, say) for side in SIDES]
    subject = choose_subject(catalog, sides, args.run_tests, say)
    if settings["before"] == settings["after"]:
        say("the two sides are alike, so this measures only the noise; see the --after-* options")
    folder = make_numbered_folder(catalog.options.out / "compare")
    comparison = Comparison(subject.id, sides, subject.measure, _policy(args), folder)
    try:
        with same_machines(catalog.options, subject.size, folder, say):
            comparison.run(say)
    except (KeyboardInterrupt, SystemExit):
        _report(comparison, args.json)
        raise
    except HarnessError:
        if comparison.test.rounds:
            _report(comparison, args.json)
        raise
    _report(comparison, args.json)
    return ExitCode.FAILED if comparison.verdict in ("slower", "failed") else ExitCode.OK


def _percent(text: str) -> float:
    with suppress(ValueError):
        if 0 < (value := float(text.removesuffix("%"))) < 100:
            return value / 100
    raise argparse.ArgumentTypeError(f"must be a percentage between 0 and 100, not {text}")


def _policy(args: argparse.Namespace) -> "Policy":
    from harness.experiments.compare.comparison import Policy
    from harness.serving.retries import Retries

    return Policy(
        metrics=args.metric,
        max_rounds=args.max_rounds,
        tolerance=args.tolerance,
        retries=Retries(args.moe_max_attempts, args.moe_retry_wait_seconds),
    )


def _report(comparison: "Comparison", as_json: bool) -> None:
    from harness.core.outputs import write_json
    from harness.experiments.compare.describe import comparison_as_json, describe_comparison

    record = comparison_as_json(comparison)
    with suppress(OSError):  # a full disk must not hide the answer
        write_json(comparison.folder / "comparison.json", record)
    print(describe_comparison(comparison), file=sys.stderr if as_json else sys.stdout)
    if as_json:
        print_json(record)
