"""List the registered launches: each variant of our files, each registration of SGLang's."""

import argparse
import sys
from typing import TYPE_CHECKING, Any

from harness.cli import suite_flags
from harness.cli.output import declare_json, print_json
from harness.core.errors import ExitCode
from harness.suites.plugin import arguments

if TYPE_CHECKING:
    from harness.suites.catalog import Catalog


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="*", metavar="PATH", help="default: registered/")
    arguments.declare(parser.add_argument, "--suite", "--variant", "--engine-python")
    parser.add_argument(
        "--launches",
        action="store_true",
        help="show each server; this runs SGLang's files against stand-ins",
    )
    parser.add_argument("--runner", dest="moe_runner", metavar="NAME", help="only this runner's")
    suite_flags.declare_selection(parser.add_argument)
    declare_json(parser.add_argument)


def execute(args: argparse.Namespace) -> int:
    from harness.results.report.listing import launch_table
    from harness.suites.catalog import Catalog

    entries = (catalog := Catalog(args)).entries()
    if args.launches:
        return _list_launches(catalog, entries)
    if args.json:
        print_json({"tests": entries})
    elif entries:
        print(launch_table(entries))
    if not entries:
        print(catalog.why_empty(), file=sys.stderr)
        return ExitCode.NOTHING_SELECTED
    return ExitCode.OK


def _list_launches(catalog: "Catalog", entries: list[dict[str, Any]]) -> int:
    from harness.results.report.listing import server_listing
    from harness.suites.sglang.listing import describe_registered, describe_servers

    runner, parts = catalog.args.moe_runner, catalog.sglang_parts
    registered = catalog.collected.servers if catalog.collected else []
    launches = [describe_registered(launch, runner) for launch in registered]
    launches += describe_servers(parts, runner)
    whole = {}
    for part in (part for part in parts if not part.part):
        whole[part.file] = part.findings.why_none or f"disabled: {part.registration.disabled}"
    if catalog.args.json:
        reasons = [{"file": file, "reason": reason} for file, reason in whole.items()]
        print_json({"tests": entries, "launches": launches, "without_launches": reasons})
    elif launches or whole:
        print(server_listing(launches, whole))
    if not (launches or whole or entries):
        print(catalog.why_empty(), file=sys.stderr)
        return ExitCode.NOTHING_SELECTED
    return ExitCode.OK
