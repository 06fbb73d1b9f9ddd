"""Keep results over time, and find what has changed."""

import argparse
import os
import sys
from pathlib import Path

from harness.cli.output import declare_json, print_json
from harness.core.errors import ExitCode, InputError, suggest
from harness.suites.plugin import arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(metavar="ACTION", required=True)
    add, trends, reset, remove = (
        actions.add_parser(name, help=action.__doc__, description=action.__doc__)
        for name, action in _ACTIONS.items()
    )
    for sub, action in zip((add, trends, reset, remove), _ACTIONS.values(), strict=True):
        sub.set_defaults(action=action)
        sub.add_argument("--db", type=Path, required=True, metavar="FILE", help="the history")
        declare_json(sub.add_argument)

    add.add_argument("paths", nargs="+", metavar="JUNIT", help="JUnit files, or folders of runs")
    add.add_argument(
        "--commit", type=arguments.name, required=True, metavar="SHA", help="the commit under test"
    )
    add.add_argument(
        "--runner", type=arguments.name, metavar="NAME", help="default: the one in the file"
    )
    add.add_argument("--at", metavar="ISO_TIME", help="default: the file's timestamp")
    add.add_argument("--url", help="of the CI run (default: the one in the file, or this job's)")
    modes = ("real", "rehearsal", "solo", "cpu")
    add.add_argument("--mode", choices=modes, help="for files that name none (default: real)")
    trends.add_argument("--now", metavar="ISO_TIME", help="default: the latest result's time")
    reset.add_argument("test", metavar="ID", help="a test's id, a launch's id or a file")
    reset.add_argument("--runner", metavar="NAME", help="default: every runner")
    reset.add_argument("--mode", choices=modes, help="default: every mode")
    remove.add_argument("--commit", type=arguments.name, metavar="SHA", help="as it was added")
    remove.add_argument("--after", metavar="ISO_TIME", help="results that are dated later")


def execute(args: argparse.Namespace) -> int:
    return int(args.action(args))


def _add(args: argparse.Namespace) -> int:
    """Add results. Adding them again changes nothing."""
    from harness.core.links import checked_url, this_run_url
    from harness.results.history.junit import ImportOrigin, JunitReader
    from harness.results.history.store import open_history

    at = _time_if_given(args.at)
    url = None if args.url is None else checked_url(args.url, "--url")
    this_run = this_run_url()
    if not os.environ.get("GITHUB_SHA", args.commit).startswith(args.commit):
        this_run = None  # this job only adds the results of another commit
    origin = ImportOrigin(args.commit, args.runner, at, args.mode, url=url, default_url=this_run)
    reader = JunitReader(origin)
    entries = [entry for path in args.paths for entry in reader.read(Path(path))]
    with open_history(args.db, write=True) as history:
        added = history.add(entries)
    if lost := reader.lost_evidence:
        reader.warnings.append(
            f"the evidence of {len(lost)} attempt(s) is gone, so alerts cannot say what changed "
            f"there; one was {min(lost)}"
        )
    for warning in reader.warnings:
        print(f"warning: {warning}", file=sys.stderr)
    if args.json:
        print_json({"read": len(entries), "added": added})
    else:
        print(f"added {added} of {len(entries)} results to {args.db}")
    return ExitCode.OK


def _trends(args: argparse.Namespace) -> int:
    """List the alerts that stand."""
    from harness.core.records import timestamp
    from harness.results.history.store import open_history
    from harness.results.history.trends import find_trends
    from harness.results.report.alerts import describe_trends

    with open_history(args.db) as history:
        trends = find_trends(history, _time_if_given(args.now))
        future = history.count_from_the_future()
    if future:
        print(
            f"warning: passed over {future} result(s) dated in the future; "
            f"`history remove --after {timestamp()}` deletes them",
            file=sys.stderr,
        )
    if args.json:
        print_json(trends)
    else:
        print(describe_trends(trends))
    return ExitCode.FAILED if trends.has_bad_news else ExitCode.OK


def _reset(args: argparse.Namespace) -> int:
    """Start a test's alerts and baselines afresh, after a removal or an accepted change."""
    from harness.core.ids import covers
    from harness.results.history.store import open_history

    with open_history(args.db) as history:
        known = [s for s in history.all_series() if args.runner in (None, s.runner)]
        known = [s for s in known if args.mode in (None, s.mode)]
        chosen = [s for s in known if covers(args.test, s.test, history.launch_of(s))]
    if not chosen:
        hint = "see `report`"
        if 0 < len(known) < 20:
            hint = suggest(args.test, {series.test for series in known})
        where = f"on {args.runner or 'any runner'}"
        if args.mode:
            where += f" in the mode {args.mode}"
        raise InputError(f"{args.db} has no {args.test} {where}; {hint}")
    with open_history(args.db, write=True) as history:
        for series in chosen:
            history.reset(series)
    if args.json:
        print_json({"reset": [series._asdict() for series in chosen]})
    else:
        print("\n".join(f"reset {series.test} on {series.machine}" for series in chosen))
    return ExitCode.OK


def _remove(args: argparse.Namespace) -> int:
    """Delete results that were added by mistake."""
    from harness.results.history.store import open_history

    if args.commit is None and args.after is None:
        raise InputError("name the results to remove, with --commit or --after")
    after = _time_if_given(args.after)
    with open_history(args.db):  # so that a typo in its name does not create a new history
        pass
    with open_history(args.db, write=True) as history:
        removed = history.remove(args.commit, after)
    if not removed:
        raise InputError(f"{args.db} has no such result")
    if args.json:
        print_json({"removed": removed})
    else:
        print(f"removed {removed} result(s) from {args.db}")
    return ExitCode.OK


def _time_if_given(text: str | None) -> int | None:
    from harness.results.history.records import parse_time

    if text is None:
        return None
    return parse_time(text)


_ACTIONS = {"add": _add, "trends": _trends, "reset": _reset, "remove": _remove}
