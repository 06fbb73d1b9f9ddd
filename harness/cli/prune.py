"""Delete old evidence."""

import argparse
import time
from pathlib import Path

from harness.cli.output import declare_json, print_json
from harness.core.errors import ExitCode
from harness.suites.plugin import arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", type=Path, nargs="?", default="out", metavar="DIR", help="default: out")
    add(
        "--days", type=arguments.positive, default=14, metavar="N", help="keep N days (default: 14)"
    )
    add(
        "--max-gib", type=arguments.positive, metavar="GIB", help="delete more, until the rest fits"
    )
    add("--dry-run", action="store_true", help="only say what would go")
    declare_json(add)


def execute(args: argparse.Namespace) -> int:
    from harness.results.history.records import DAY_S
    from harness.results.report.pruning import choose_to_delete, delete, find_evidence

    found = list(find_evidence(args.folder, time.time()))
    max_bytes = None
    if args.max_gib:
        max_bytes = args.max_gib * 2**30
    chosen = choose_to_delete(found, args.days * DAY_S, max_bytes)
    if not args.dry_run:
        for evidence in chosen:
            delete(evidence, args.folder)
    folders, freed = [str(e.folder) for e in chosen], sum(e.size_bytes for e in chosen)
    if args.json:
        print_json({"deleted": folders, "freed_bytes": freed, "kept": len(found) - len(chosen)})
    else:
        verb = "would delete" if args.dry_run else "deleted"
        total = f"{verb} {len(chosen)} of {len(found)} attempts, {freed / 2**20:.1f} MiB"
        print("\n".join([*folders, total]))
    return ExitCode.OK
