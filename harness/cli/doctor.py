"""Check this machine, or a cluster's nodes, for what would spoil a run."""

import argparse
from pathlib import Path

from harness.cli.output import declare_json, print_json
from harness.core.errors import ExitCode, InputError
from harness.core.paths import project_root
from harness.suites.plugin import arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "paths",
        nargs="*",
        metavar="SNAPSHOT",
        help="judge and compare saved snapshots, or evidence folders, in place of a machine",
    )
    add("--here", action="store_true", help="this machine: beside the snapshots, or without Slurm")
    add("--save", type=Path, metavar="FILE", help="write the snapshots there")
    add(
        "--timeout", type=arguments.positive, metavar="SECONDS", help="for the probes (default: 15)"
    )
    declare_json(add)
    arguments.declare(add, "--runner", "--engine-python", "--lease-timeout")


def execute(args: argparse.Namespace) -> int:
    import os

    from harness.core.attempt_folders import SNAPSHOT_FILE
    from harness.core.outputs import check_output
    from harness.core.ownership import Kind
    from harness.core.runner import load_runners, runner_named
    from harness.runtime.doctor.describe import describe_examination
    from harness.runtime.doctor.judge import judge
    from harness.runtime.doctor.rule import load_rules
    from harness.runtime.doctor.snapshot import read_labelled, save_snapshots
    from harness.runtime.nodes.survey import Survey

    rules, runners = load_rules(project_root()), load_runners(project_root())
    named = args.moe_runner
    if not named and not args.paths:
        named = os.environ.get("MOE_HARNESS_RUNNER")
    runner = None
    if named:
        runner = runner_named(named, runners)
    if args.save and (args.save.is_dir() or not args.save.parent.is_dir()):
        raise InputError(f"--save {args.save}: name a file in a folder that exists")
    if args.save:
        inputs = [Path(path, name) for path in args.paths for name in ("", SNAPSHOT_FILE)]
        check_output(args.save, Kind.SNAPSHOTS, inputs)
    survey, snapshots = Survey(runners, args.moe_engine_python, args.timeout), []
    if runner and runner.nodes > 1 and not (args.here or args.paths):
        snapshots = survey.of_cluster(runner, args.moe_lease_timeout)
    elif args.here or not args.paths:
        snapshots = [survey.of_this_machine(runner)]
    snapshots[:0] = read_labelled(list(map(Path, args.paths)), snapshots)
    if runner:
        snapshots = [snapshot.held_to(runner) for snapshot in snapshots]

    findings = judge(snapshots, rules)
    if args.json:
        print_json({"findings": findings, "nodes": snapshots})
    else:
        print(describe_examination(snapshots, findings))
    if args.save:
        save_snapshots(args.save, snapshots)
    if any(finding.severity == "error" for finding in findings):
        return ExitCode.INFRASTRUCTURE
    return ExitCode.OK
