"""Answer slash commands on GitHub, guard the GPUs, and post results and alerts."""

import argparse
from collections.abc import Callable
from pathlib import Path

from harness.cli.output import declare_json, print_json
from harness.core.errors import ExitCode, InputError
from harness.core.paths import project_root


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(action=_answer)
    parser.epilog = "With no ACTION, it answers the comment in the GITHUB_* variables' event."
    actions = parser.add_subparsers(metavar="ACTION")

    def declare(name: str, action: Callable[[argparse.Namespace], object]) -> Callable[..., object]:
        sub = actions.add_parser(name, help=action.__doc__, description=action.__doc__)
        sub.set_defaults(action=action)
        return sub.add_argument

    declare("gate", _gate)
    add = declare("choose", _choose)
    add("listing", type=Path, metavar="FILE", help="what `list --json` printed")
    add = declare("results", _results)
    add("folder", type=Path, metavar="DIR", help="holds each merged run's results.json")
    add = declare("history", _history)
    add("--out", type=Path, required=True, metavar="FILE", help="where to put it")
    add("--or-new", action="store_true", help="start a new one if the last is lost")
    add = declare("engine", _engine)
    add("--runner", required=True, metavar="NAME", help="the profile that the tests will run with")
    add = declare("alerts", _alerts)
    add("--db", type=Path, required=True, metavar="FILE", help="main's history")
    add("--dry-run", action="store_true", help="only say what would change")
    add = declare("permissions", _permissions)
    add("file", type=Path, nargs="?", metavar="FILE", help="default: the project's")
    declare_json(add)


def execute(args: argparse.Namespace) -> int:
    return int(args.action(args) or ExitCode.OK)


def _answer(args: argparse.Namespace) -> None:
    from harness.bot.job import ActionsJob, read_event
    from harness.bot.payloads import CommentEvent
    from harness.bot.slash import handle_comment

    print(handle_comment(ActionsJob(), read_event(CommentEvent, "issue_comment")))


def _gate(args: argparse.Namespace) -> None:
    """Fail unless this run's commit may go onto the GPUs."""
    from harness.bot.job import ActionsJob
    from harness.bot.pull_run import PullRun

    print(PullRun(ActionsJob()).pass_gate())


def _choose(args: argparse.Namespace) -> None:
    """Print the Actions matrix of a /rerun-test, on one line."""
    from harness.bot.job import ActionsJob
    from harness.bot.pull_run import PullRun
    from harness.core.runner import load_runners

    targets = PullRun(ActionsJob()).choose(args.listing, load_runners(project_root()))
    print_json({"include": targets}, indent=None)


def _results(args: argparse.Namespace) -> int:
    """Put this run's results into the pull request's comment."""
    from harness.bot.job import ActionsJob
    from harness.bot.pull_run import PullRun

    findings = PullRun(ActionsJob()).report(args.folder)
    print(findings.tally)
    return ExitCode.OK if findings.has_passed else ExitCode.FAILED


def _history(args: argparse.Namespace) -> None:
    """Download the history that the last nightly left."""
    from harness.bot.history_artifact import fetch_history
    from harness.bot.job import ActionsJob

    print(fetch_history(ActionsJob(), args.out, args.or_new))


def _engine(args: argparse.Namespace) -> None:
    """Fail unless the engine is this checkout of SGLang, and print its release."""
    from harness.bot.engine_check import check_engine
    from harness.core.runner import load_runners, runner_named

    root = project_root()
    print(check_engine(root, runner_named(args.runner, load_runners(root))))


def _alerts(args: argparse.Namespace) -> None:
    """Keep one issue open for each alert in the history."""
    from harness.bot.job import ActionsJob
    from harness.bot.nightly import sync_issues

    line = None
    for line in sync_issues(ActionsJob(), args.db, args.dry_run):
        print(line, flush=True)
    if not line:
        print("the issues are up to date")


def _permissions(args: argparse.Namespace) -> None:
    """Check a CI_PERMISSIONS.json, and show what it grants."""
    from harness.bot.permissions import PERMISSIONS_FILE, Permissions
    from harness.core.files import read_text
    from harness.core.tables import table

    file = args.file or Path(PERMISSIONS_FILE)
    permissions = Permissions(read_text(file).encode(), str(file))
    if problem := next(permissions.unknown_keys(), None):
        raise InputError(f"{file}: {problem}")
    users = [{"login": login, **r.granted()} for login, r in sorted(permissions.by_login.items())]
    if args.json:
        print_json({"users": users})
    elif users:
        print(table(list(users[0]), (list(user.values()) for user in users)))
    else:
        print(f"{file} lists nobody, so only people with write access can start the GPUs")
