"""Run a scope: SGLang's files first, then the pytest tests, into one record."""

from argparse import Namespace
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from harness.core.errors import ExitCode, InputError
from harness.core.git import commit_of
from harness.core.lock import lock_file, read_lock
from harness.core.progress import ProgressFn
from harness.core.records import Result, Run, timestamp
from harness.core.registration import Launch
from harness.engines.command import FRACTION_FLAG
from harness.engines.memory.flag_reader import FlagReader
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
from harness.suites.sglang.dry_run import dry_run_lines
from harness.suites.sglang.parts import FilePart
from harness.suites.sglang.policy import FilePolicy
from harness.suites.sglang.runner import FileRunner
from harness.suites.sglang.summary import summary_lines

_FOR_REGISTERED_TESTS = ("--keep-server", "--server-url", "--free-gib")
_FOR_KNOWN_SERVERS = ("--engine-arg", "--mem-fraction-static")


def run_scope(scope: Scope, pytest_args: Sequence[str], say: ProgressFn) -> int:
    catalog = scope.catalog
    catalog.check_suites()
    files = scope.parts
    for stray in catalog.tree.named_strays:  # it would drop out in silence
        raise InputError(f"{stray} registers no test, so it cannot run")
    is_for_pytest = not files and scope.units is None and catalog.tree.has_pytest_files
    if is_for_pytest and not catalog.names_no_suite_of_pytest:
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
    args, options, files = scope.catalog.args, scope.options, scope.parts
    _refuse_our_options(args, files)
    # Now, since a mistake in either would otherwise show only once a file starts its server.
    FlagReader(options.engine_flags).fraction(FRACTION_FLAG)
    read_lock(lock_file(options.root, options.runner.name))
    tree = scope.catalog.tree
    if args.moe_dry_run:
        print("\n".join(dry_run_lines(tree, files, options, say)))
        return ExitCode.OK
    runner = FileRunner(tree, options, _policy(args), HistoryLookup(args.moe_history, say), say)
    tallies = runner.run(files, record)
    record.finished = not scope.launches
    saved = save_results(record, options.out)
    print("\n".join(["", *summary_lines(tallies), ""]), flush=True)
    if record.finished:
        print("\n".join([*failure_reports(saved, options.out), closing_report(saved, options.out)]))
    return exit_code_of(record)


def _refuse_our_options(args: Namespace, parts: Sequence[FilePart]) -> None:
    def given(*flags: str) -> list[str]:
        return [flag for flag in flags if getattr(args, arguments.destination(flag))]

    refused = given(*_FOR_REGISTERED_TESTS)
    if args.k:
        refused.append("-k")
    for flag in refused:
        raise InputError(f"{parts[0].file} is one of SGLang's files, so {flag} cannot apply")
    if flags := given("--rehearse", "--solo"):
        if not any(part.servers for part in parts):
            raise InputError(f"{_why_out_of_reach(parts[0])}, so {flags[0]} cannot apply")
        return
    for part in (part for part in parts if part.registration.disabled is None):
        is_out_of_reach = not part.part or any(server.why_out_of_reach for server in part.servers)
        if is_out_of_reach and (flags := given(*_FOR_KNOWN_SERVERS)):
            raise InputError(f"{_why_out_of_reach(part)}, so {flags[0]} cannot apply")


def _why_out_of_reach(part: FilePart) -> str:
    if not part.part:
        return f"{part.file} runs whole ({part.findings.why_none or 'as it did before'})"
    if not part.servers:
        return f"{part.id} starts no server"
    return f"{part.id} starts {max(server.why_out_of_reach for server in part.servers)}"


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
