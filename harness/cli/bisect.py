"""Find the engine commit that brought a test's failure, or moved one of its metrics."""

import argparse
from pathlib import Path

from harness.cli.output import declare_json, print_json
from harness.core.errors import ExitCode
from harness.core.paths import project_root
from harness.suites.plugin import arguments

_NOT_PASSED_ON = ("--suite", "--dry-run", "--keep-server", "--server-url", "--history")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("test", metavar="ID", help="a pytest id or a launch's id")
    add("--repo", type=Path, required=True, metavar="DIR", help="the engine's git checkout")
    add("--good", required=True, metavar="COMMIT", help="one where the test is fine")
    add("--bad", default="HEAD", metavar="COMMIT", help="one where it is not (default: HEAD)")
    add("--build", metavar="COMMAND", help="a shell command, run in the checkout at each commit")
    add(
        "--build-timeout",
        type=arguments.positive,
        default=3600,
        metavar="SECONDS",
        help="default: 3600",
    )
    target = parser.add_mutually_exclusive_group().add_argument
    target(
        "--fingerprint",
        type=arguments.name,
        help="the failure to look for (default: that of --bad)",
    )
    target("--metric", type=arguments.name, metavar="NAME", help="look for a shift in this metric")
    add(
        "--repeat",
        type=arguments.count,
        metavar="N",
        help="runs per commit (default: 1, or 3 for a metric)",
    )
    declare_json(add)
    arguments.declare(add, *(flag for flag in arguments.OPTIONS if flag not in _NOT_PASSED_ON))


def execute(args: argparse.Namespace) -> int:
    from harness.core.progress import Progress
    from harness.experiments.bisect.checkout import Checkout
    from harness.experiments.bisect.search import Search
    from harness.experiments.bisect.trial import METRIC_REPEATS, BisectJob
    from harness.suites.plugin.choices import out_folder

    checkout = Checkout(args.repo)
    default_repeat = METRIC_REPEATS if args.metric else 1
    job = BisectJob(
        test=args.test,
        project=str(Path.cwd()),
        repo=str(checkout.root()),
        good=checkout.commit(args.good),
        bad=checkout.commit(args.bad),
        out=str(out_folder(args, project_root()) / "bisect"),
        build=args.build,
        build_timeout_s=args.build_timeout,
        run_args=arguments.as_pytest_args(args),
        repeat=args.repeat or default_repeat,
        metric=args.metric,
        is_solo=args.moe_solo,
    )
    outcome = Search(job, Progress().say).run(args.fingerprint)
    if args.build:
        outcome.notes.append("the checkout is back where it was, but the build is not: build again")
    if args.json:
        print_json(outcome)
    else:
        if outcome.first_bad_commit:
            print("the first bad commit:")
        else:
            print("skipped commits hide the first bad one, which is among:")
        commits = [f"  {checkout.describe(commit)}" for commit in outcome.candidates]
        print("\n".join([*commits, *outcome.notes]))
    if outcome.first_bad_commit:
        return ExitCode.OK
    return ExitCode.FAILED
