"""Find the fraction on this machine, and write it to the runner's lock file."""

import argparse
import sys
from dataclasses import replace
from pathlib import PurePath

from harness.cli import suite_flags
from harness.cli.output import declare_json, print_json
from harness.core.errors import ExitCode
from harness.suites.plugin import arguments

_OF_RUN = (
    *("--suite", "--variant", "--runner", "--out", "--free-gib", "--start-timeout", "--stall"),
    *("--engine-python", "--engine-version", "--engine-arg", "--lease-dir", "--lease-timeout"),
    *("--ignore-host", "--solo"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="*", metavar="PATH or ID", help="as for `run` (default: registered/)")
    add(
        "--margin-gib",
        type=arguments.positive,
        metavar="GIB",
        help="what must stay free on the fullest GPU (default: the profile's, or 2)",
    )
    add("--max-starts", type=arguments.count, default=8, metavar="N", help="a launch (default: 8)")
    add(
        "--start",
        type=arguments.fraction,
        metavar="FRACTION",
        help="the first to try (default: the lock file's, or the planner's)",
    )
    declare_json(add)
    suite_flags.declare_selection(add)
    arguments.declare(add, *_OF_RUN)


def execute(args: argparse.Namespace) -> int:
    import msgspec

    from harness.core.progress import Progress
    from harness.experiments.tune.describe import describe_tuning, tuning_as_json
    from harness.experiments.tune.preflight import tunable
    from harness.experiments.tune.tuner import tune
    from harness.suites.catalog import Catalog
    from harness.suites.discovered_launches import launches_to_tune

    catalog, progress = Catalog(args), Progress()
    options = catalog.options
    if args.margin_gib:
        runner = msgspec.structs.replace(options.runner, margin_gib=args.margin_gib)
        options = replace(options, runner=runner)
    discovered, left_out = launches_to_tune(catalog)
    registered = catalog.collected.servers if catalog.collected else []
    runners = {options.runner.name: options.runner, **catalog.runners}
    launches, skipped = tunable([*discovered, *registered], options, runners)
    skipped += left_out
    for line in skipped:
        print(line, file=sys.stderr)
    if not skipped and not launches:
        print(catalog.why_empty(), file=sys.stderr)

    tunings = []
    text = sys.stderr if args.json else sys.stdout
    for launch in launches:
        say = progress.about(PurePath(launch.id).name)
        tunings.append(tune(launch, options, args.max_starts, say, args.start))
        print(describe_tuning(tunings[-1], options.out), file=text, flush=True)
    if args.json:
        print_json({"runner": options.runner.name, "launches": list(map(tuning_as_json, tunings))})
    if not tunings:
        return ExitCode.NOTHING_SELECTED
    if all(tuning.best for tuning in tunings):
        return ExitCode.OK
    return ExitCode.FAILED
