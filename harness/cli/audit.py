"""Check every registered variant on every runner, with no GPU."""

import argparse
import sys
from contextlib import ExitStack

from harness.cli import suite_flags
from harness.cli.output import declare_json, print_json
from harness.core.errors import ExitCode
from harness.suites.plugin import arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="*", metavar="PATH or ID", help="default: registered/")
    arguments.declare(add, "--suite", "--variant", "--engine-python")
    add("--runner", dest="moe_runner", metavar="NAME", help="only this runner")
    add(
        "--engine-version",
        metavar="VERSION",
        help="default: the checkout's, the installed, or the newest",
    )
    add("--fetch-configs", action="store_true", help="ask the hub for configs that are not here")
    add("--history", metavar="FILE", help="correct each plan by its newest measurement in this")
    add("--strict", action="store_true", help="fail on a warning too")
    suite_flags.declare_selection(add)
    declare_json(add)


def execute(args: argparse.Namespace) -> int:
    from harness.engines.installation import parse_version
    from harness.engines.release import release_of_checkout
    from harness.results.history.lookup import history_path
    from harness.results.history.store import open_history
    from harness.serving.engine_choice import installed_version
    from harness.suites.audit.describe import audit_as_json, describe_audit
    from harness.suites.audit.rules import apply_rules
    from harness.suites.audit.suite import survey_catalog
    from harness.suites.catalog import Catalog

    catalog, version = Catalog(args), None
    if args.engine_version:
        version = parse_version(args.engine_version)
    elif not args.moe_engine_python:
        version = release_of_checkout(catalog.tree.root)
    if not version:
        version = installed_version(args.moe_engine_python)
    with ExitStack() as stack:
        path = history_path(args.history)
        history = stack.enter_context(open_history(path)) if path else None
        suite = survey_catalog(catalog, version, args.fetch_configs, history)
    findings = apply_rules(suite)
    if args.json:
        print_json(audit_as_json(suite, findings))
    elif not suite.is_empty or findings:
        print(describe_audit(suite, findings))
    failing = ("error", "warning") if args.strict else ("error",)
    if any(finding.severity in failing for finding in findings):
        return ExitCode.FAILED
    if not suite.is_empty:
        return ExitCode.OK
    if catalog.collected and catalog.collected.has_kernel_tests:
        print("kernel tests have no model to audit", file=sys.stderr)
        return ExitCode.OK
    print(catalog.why_empty(), file=sys.stderr)
    return ExitCode.NOTHING_SELECTED
