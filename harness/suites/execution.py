"""Run a scope: SGLang's files first, then the pytest tests, into one record."""

import shlex
from argparse import Namespace
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from harness.core.errors import ExitCode, InputError
from harness.core.git import commit_of
from harness.core.progress import ProgressFn
from harness.core.records import Result, Run, timestamp
from harness.core.registration import Launch
from harness.results.history.lookup import HistoryLookup
from harness.results.report.terminal import closing_report, failure_reports
from harness.results.runs.results import (
    exit_code_of,
    failed_tests,
    pending_result,
    save_results,
    set_results_aside,
)
from harness.suites.plugin import arguments
from harness.suites.plugin.embedded import run_tests
from harness.suites.plugin.started_run import StartedRun
from harness.suites.scope import Scope
from harness.suites.sglang.policy import FilePolicy
from harness.suites.sglang.registration import FileRegistration
from harness.suites.sglang.runner import FileRunner
from harness.suites.sglang.summary import summary_lines

_FOR_OUR_SERVERS = (
    *("--rehearse", "--keep-server", "--server-url"),
    *("--engine-arg", "--mem-fraction-static", "--free-gib"),
)


def run_scope(scope: Scope, pytest_args: Sequence[str], say: ProgressFn) -> int:
    catalog, files = scope.catalog, scope.files
    catalog.check_suites()
    for stray in catalog.tree.named_strays:  # it would drop out in silence
        raise InputError(f"{stray} registers no test, so it cannot run")
    if not files and scope.units is None and catalog.tree.has_pytest_files:
        return run_tests([*pytest_args, *catalog.pytest_args])
    if not files and not scope.launches:
        return _run_nothing(scope)

    record = _starting_record(scope, say)
    failed_before = failed_tests(record)
    if not catalog.args.moe_dry_run:
        set_results_aside(scope.options.out)
        if scope.carried:  # at once, in case the rerun cannot start
            save_results(record, scope.options.out)
    if files or scope.plan:
        # Listed from the start, so that neither a kill nor a filter makes them vanish.
        by_id = {result.id: result for result in (*record.results, *_pending(scope.launches))}
        record.results = list(by_id.values())
    codes = []
    if files:
        codes.append(_run_files(scope, record, say))
    if scope.launches:
        only = [f"--only-launch={launch.id}" for launch in scope.launches]
        started_run = StartedRun(record, scope.earlier, failed_before)
        codes.append(run_tests([*pytest_args, *only, *catalog.pytest_args], started_run))
    faults = [code for code in codes if code not in (ExitCode.OK, ExitCode.NOTHING_SELECTED)]
    if faults:
        return max(faults)
    # Some shard has to hold the disabled tests.
    is_all_skipped = {result.outcome for result in record.results} == {"skipped"}
    if scope.plan and is_all_skipped:
        return ExitCode.OK
    return codes[-1]


def _run_nothing(scope: Scope) -> int:
    print(scope.why_empty or scope.catalog.why_empty())
    if not scope.why_empty:
        return ExitCode.NOTHING_SELECTED
    out = scope.options.out
    if not scope.catalog.args.moe_dry_run and not (out / "results.json").exists():
        record = _new_record(scope)  # for `merge`
        record.finished = True
        save_results(record, out)
    return ExitCode.OK


def _run_files(scope: Scope, record: Run, say: ProgressFn) -> int:
    args, options, files = scope.catalog.args, scope.options, scope.files
    _refuse_our_options(args, files[0])
    runner = FileRunner(
        scope.catalog.tree, options, _policy(args), HistoryLookup(args.moe_history, say), say
    )
    if args.moe_dry_run:
        python = options.engine_python or "python3"
        enabled = (file.file for file in files if file.disabled is None)
        print("\n".join(shlex.join(runner.command_for(file, python)) for file in enabled))
        return ExitCode.OK
    tallies = runner.run(files, record)
    record.finished = not scope.launches
    saved = save_results(record, options.out)
    print("\n".join(["", *summary_lines(tallies), ""]), flush=True)
    if record.finished:
        print("\n".join([*failure_reports(saved, options.out), closing_report(saved, options.out)]))
    return exit_code_of(record)


def _refuse_our_options(args: Namespace, file: FileRegistration) -> None:
    given = [flag for flag in _FOR_OUR_SERVERS if getattr(args, arguments.destination(flag))]
    if args.k:
        given.append("-k")
    if given:
        raise InputError(
            f"{file.file} runs whole and starts its own server, so {given[0]} cannot apply"
        )


def _policy(args: Namespace) -> FilePolicy:
    given = {
        "timeout_per_file": args.timeout_per_file,
        "timeout_from_est_time": args.timeout_from_est_time,
        "continue_on_error": args.continue_on_error,
        "enable_retry": args.enable_retry,
        "max_attempts": args.moe_max_attempts,
        "retry_wait_seconds": args.moe_retry_wait_seconds,
        "retry_timeout_increase": args.retry_timeout_increase,
    }
    return FilePolicy(**{name: value for name, value in given.items() if value is not None})


def _pending(launches: Mapping[Launch, Sequence[str]]) -> list[Result]:
    return [pending_result(test, launch.id) for launch, tests in launches.items() for test in tests]


def _starting_record(scope: Scope, say: ProgressFn) -> Run:
    if scope.carried:
        return _carry_on(scope, scope.carried, say)
    return _new_record(scope)


def _carry_on(scope: Scope, earlier: Run, say: ProgressFn) -> Run:
    """A rerun in its first run's folder keeps the results that it does not repeat."""
    say(f"the tests that do not run again keep their results of {earlier.started_at}")
    # An error of a whole launch has no test whose new result would replace it.
    launches = {launch.id for launch in scope.launches}
    results = [result for result in earlier.results if result.id not in launches]
    kept = {result.launch for result in results}
    lost = {launch: tests for launch, tests in scope.launches.items() if launch.id not in kept}
    return replace(earlier, results=[*results, *_pending(lost)], finished=False)


def _new_record(scope: Scope) -> Run:
    return Run(
        runner=scope.options.runner.name,
        mode=scope.options.mode,
        started_at=timestamp(),
        commit=commit_of(scope.options.root),
        selection=scope.catalog.selection,
        plan=scope.plan,
        units=scope.units or [],
    )
