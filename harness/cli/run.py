"""Start a server for each variant, run its tests and report."""

import argparse
from pathlib import Path

from harness.cli import suite_flags
from harness.core.paths import project_root
from harness.suites.plugin import arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "paths",
        nargs="*",
        metavar="PATH or ID",
        help="folders, files, launch ids (FILE[VARIANT]) or pytest ids (default: registered/)",
    )
    arguments.declare(add)
    add("-n", type=int, metavar="N", help="run up to N servers side by side")
    add("-k", metavar="EXPRESSION", help="only tests that match, as in pytest")
    add("-x", action="store_true", help="stop at the first failure")
    add("--pytest-arg", action="append", default=[], metavar="ARG", help="pass ARG on to pytest")

    add = parser.add_argument_group("a part of the tests").add_argument
    add("--auto-partition-id", type=int, metavar="I", help="this shard, counted from 0")
    add("--auto-partition-size", type=arguments.count, metavar="N", help="the number of shards")
    add("--plan", type=Path, metavar="FILE", help="the shards, as `partition --out` wrote them")
    add("--failed", type=Path, metavar="FROM", help="only the variants that failed in that run")

    add = parser.add_argument_group("for SGLang's own files, as in its run_suite.py").add_argument
    suite_flags.declare_selection(add)
    suite_flags.declare_model_file(add)
    add("--timeout-per-file", type=arguments.positive, metavar="SECONDS", help="default: 1200")
    add(
        "--timeout-from-est-time",
        action="store_true",
        help="1.5 times est_time, or 30 minutes more",
    )
    add("--continue-on-error", action="store_true", help="go on after a file has failed")
    add("--enable-retry", action="store_true", help="retry accuracy, speed and timeout failures")
    add("--retry-timeout-increase", type=arguments.seconds, metavar="SECONDS", help="default: 600")


def execute(args: argparse.Namespace) -> int:
    from harness.core.progress import Progress
    from harness.results.history.lookup import HistoryLookup
    from harness.results.runs.claim import claim_out_folder
    from harness.results.runs.results import check_results_folder, is_folder_of, set_results_aside
    from harness.suites.execution import run_scope
    from harness.suites.plugin.choices import out_folder
    from harness.suites.scope import choose_scope

    forwarded = [*args.pytest_arg]
    if args.n:
        forwarded.append(f"--numprocesses={args.n}")
    if args.k:
        forwarded.append(f"-k={args.k}")
    if args.x:
        forwarded.append("-x")
    if not args.moe_dry_run:
        wanted = out_folder(args, project_root())
        if (out := claim_out_folder(wanted, is_chosen=bool(args.moe_out))) != wanted:
            args.moe_out = str(out)
        if args.failed and is_folder_of(out, args.failed):
            check_results_folder(out)
        else:
            set_results_aside(out)
        HistoryLookup(args.moe_history, print).check_opens()
    say = Progress().say
    return run_scope(choose_scope(args, say), forwarded, say)
