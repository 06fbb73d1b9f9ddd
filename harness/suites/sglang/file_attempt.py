"""Run a file or a part of it once, and put the verdict into its result."""

import shlex
import shutil
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from harness.core.attempt_folders import OUTPUT_LOG, AttemptFolder, folder_of_test
from harness.core.progress import ProgressFn
from harness.core.records import Result
from harness.diagnose.diagnosis import diagnose_failure, diagnose_files
from harness.runtime.options import RunOptions
from harness.runtime.watchdog.describe import describe_verdict
from harness.runtime.watchdog.failure_analysis import Verdict
from harness.suites.sglang.file_output import FileOutcome, MetricLines, ending_in
from harness.suites.sglang.file_run import FileRun, engine_of_file
from harness.suites.sglang.parts import FilePart
from harness.suites.sglang.registration import drops_its_verdict, parse
from harness.suites.sglang.takeover.servers import PartServers
from harness.suites.sglang.tree import SglangTree

# Beside the attempts of a part's servers, for the attempts of the test's own process.
TEST_FOLDER = "test-process"


def command_for(tree: SglangTree, file: str, python: str) -> list[str]:
    return [python, str(tree.root / file), "-f"]


@dataclass(frozen=True)
class FileAttempt:
    tree: SglangTree
    unit: FilePart
    options: RunOptions
    say: ProgressFn

    def run(self, python: str, timeout_s: float, result: Result) -> None:
        unit, options = self.unit, self.options
        parent = folder_of_test(options.out, unit.file)
        if unit.part:
            parent = parent / unit.part.name / TEST_FOLDER
        folder, metric_lines = AttemptFolder.create(parent), MetricLines()
        result.attempt = folder.path.relative_to(options.out).as_posix()
        result.leases.append(result.attempt)
        argv = command_for(self.tree, unit.file, python)
        self.say(f"running {unit.id if unit.part else shlex.join(argv)}")
        engine = engine_of_file(argv, options)
        result.engine, result.notes = engine.source, []

        def echo(output: bytes) -> None:
            metric_lines.read(output)
            sys.stdout.buffer.write(output)
            sys.stdout.buffer.flush()

        run = FileRun(
            file=unit.registration,
            argv=argv,
            cwd=self.tree.working_folder,
            folder=folder,
            timeout_s=timeout_s,
            options=options,
            say=self.say,
            echo=echo,
        )
        start, servers = time.monotonic(), None
        if unit.part:
            verdict, servers = run.run_part(unit.part, engine)
        else:
            verdict = run.run_whole()
        result.seconds = round(time.monotonic() - start, 3)
        result.metrics = metric_lines.metrics()
        self._judge_file(verdict, folder.path / OUTPUT_LOG, result)
        if servers:
            if sum(server.command.role in ("plain", "decode") for server in unit.servers) == 1:
                result.metrics = metric_lines.summary_metrics() | result.metrics
            self._judge_servers(servers, folder.path / OUTPUT_LOG, result)
        if servers and servers.host_error:
            raise servers.host_error
        result.incomplete = None

    def _judge_file(self, verdict: Verdict | None, log: Path, result: Result) -> None:
        ending, file = FileOutcome("failed"), self.unit.file
        if not verdict:
            ending = ending_in(log, drops_its_verdict(parse(self.tree.sources[file], file)))
            if ending.outcome == "failed":
                verdict = self._verdict_on_exit_0(log, ending.message)
        result.outcome, result.details, result.diagnosis = ending.outcome, "", None
        if verdict:
            result.details, result.diagnosis = describe_verdict(verdict), verdict.diagnosis
        result.message = result.details.partition("\n")[0] or ending.message

    def _judge_servers(self, servers: PartServers, log: Path, result: Result) -> None:
        """The file's own verdict stands, unless a server has had a certain fault."""
        choice = self.unit.part and self.unit.part.choice
        if choice and choice.variant and not servers.starts and result.outcome == "passed":
            result.outcome, result.message = "skipped", "the file has no such variant here"
        if not servers.servers:
            return
        certain = (server for server in servers.servers if server.has_certain_fault)
        failed = next(certain, None) or servers.failed_server()
        evidence = (failed or servers.servers[-1]).evidence
        result.attempt = evidence.attempt.folder
        result.servers = [server.evidence.attempt.folder for server in servers.servers]
        with suppress(OSError):  # so that one folder tells the whole story
            shutil.copyfile(log, evidence.folder / OUTPUT_LOG)
        error = evidence.attempt.error or ""
        if not failed:
            if result.diagnosis:
                evidence.record_failed_test(result.diagnosis)
        elif result.outcome == "failed" or failed.has_certain_fault or servers.has_ended_the_file:
            result.outcome, result.diagnosis = "failed", failed.failure
            result.message, result.details = error.partition("\n")[0], error
        else:
            first_line = error.partition("\n")[0]
            result.notes.append(f"its tests accepted this failure of a server: {first_line}")

    def _verdict_on_exit_0(self, log: Path, message: str) -> Verdict:
        signatures = self.options.signatures
        diagnosis = diagnose_files([log], signatures).diagnosis
        if diagnosis.category == "none":
            diagnosis = diagnose_failure(message, signatures)
        diagnosis.notes.append(f"it exited 0, but {message}")
        return Verdict(diagnosis)
