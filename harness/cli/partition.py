"""Cut a suite into shards of even length."""

import argparse
import sys
from datetime import UTC, datetime
from pathlib import Path

from harness.cli import suite_flags
from harness.cli.output import declare_json, print_json
from harness.core.errors import ExitCode
from harness.suites.plugin import arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="*", metavar="PATH or ID", help="default: registered/")
    arguments.declare(add, "--suite", "--variant", "--engine-python")
    add("--runner", dest="moe_runner", metavar="NAME", help="only this runner's, at its times")
    add("--solo", dest="moe_solo", action="store_true", help="plan solo runs, at their own times")
    count = parser.add_mutually_exclusive_group(required=True).add_argument
    count("--size", type=arguments.count, metavar="N", help="the number of shards")
    count(
        "--budget-minutes", type=arguments.positive, metavar="M", help="as few shards as keep to M"
    )
    add("--history", dest="moe_history", metavar="FILE", help="take the times from this history")
    add("--out", type=Path, metavar="PLAN", help="write the plan, for `run --plan`")
    form = parser.add_mutually_exclusive_group().add_argument
    declare_json(form)
    form("--matrix", action="store_true", help="print a GitHub Actions matrix, on one line")
    suite_flags.declare_selection(add)
    suite_flags.declare_model_file(add)


def execute(args: argparse.Namespace) -> int:
    from harness.core.outputs import check_output, write_json
    from harness.core.ownership import Kind
    from harness.results.report.listing import actions_matrix, partition_table
    from harness.suites.catalog import Catalog
    from harness.suites.planning import check_runner_fits, make_plan

    def warn(message: str) -> None:
        print(message, file=sys.stderr)

    if args.out:
        check_output(args.out, Kind.PLAN)
    catalog, budget_s = Catalog(args), None
    if args.budget_minutes:
        budget_s = 60 * args.budget_minutes
    catalog.check_suites()
    if args.moe_runner:
        check_runner_fits(catalog, args.moe_runner)
    plan = make_plan(catalog, args.moe_runner, args.size, budget_s, warn)
    if is_empty := not any(partition.tests for partition in plan.partitions):
        warn(catalog.why_empty())
    elif args.out:
        plan.made_at = datetime.now(UTC).isoformat()
        write_json(args.out, plan, Kind.PLAN)
    if args.json:
        print_json(plan)
    elif args.matrix and not is_empty:
        print_json(actions_matrix(plan), indent=None)
    elif not is_empty:
        print(partition_table(plan))
    if is_empty:
        return ExitCode.NOTHING_SELECTED
    return ExitCode.OK
