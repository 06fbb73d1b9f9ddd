"""Join the results of several runs, and judge parity across them."""

import argparse
from functools import partial
from pathlib import Path

from harness.core.errors import InputError
from harness.core.paths import project_root


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="*", metavar="RUN", help="the --out folder of each run")
    parser.add_argument(
        "--plan", type=Path, metavar="FILE", help="so that even the loss of every shard is reported"
    )
    parser.add_argument(
        "--out", type=Path, default="out/merged", metavar="DIR", help="default: out/merged"
    )


def execute(args: argparse.Namespace) -> int:
    from harness.core.files import read_record
    from harness.core.progress import Progress
    from harness.core.records import ShardPlan
    from harness.diagnose.diagnosis import diagnose_failure, project_signatures
    from harness.results.report.terminal import closing_report, failure_reports
    from harness.results.runs.claim import claim_out_folder
    from harness.results.runs.merge import merge_runs, merged_exit_code
    from harness.results.runs.results import results_file, set_results_aside, write_results

    paths = [Path(path) for path in args.paths]
    if args.out.resolve() / "results.json" in (results_file(path).resolve() for path in paths):
        raise InputError(f"--out {args.out} is one of the runs, whose results would be lost")
    claim_out_folder(args.out, is_chosen=True)
    set_results_aside(args.out)  # or a merge that fails would leave the last one's pass
    if not paths and not args.plan:
        raise InputError("name the runs to merge")
    plan = None
    if args.plan:
        plan = read_record(args.plan, ShardPlan)
    diagnose = partial(diagnose_failure, signatures=project_signatures(project_root()))
    run = merge_runs(paths, args.out, diagnose, plan, Progress().say)
    write_results(run, args.out)
    print("\n".join([*failure_reports(run, args.out), closing_report(run, args.out)]))
    return merged_exit_code(run)
