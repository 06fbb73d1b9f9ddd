"""Start one side once, and measure it."""

import os
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from harness.core.errors import ExitCode, InfrastructureError, InputError, ServerError
from harness.core.files import near
from harness.core.progress import ProgressFn
from harness.core.records import Attempt, Diagnosis, Result
from harness.core.registration import Launch
from harness.experiments.compare.sides import Side
from harness.results.runs.results import read_results
from harness.runtime.host.local import Command, ProcessTree
from harness.serving.evidence import Evidence
from harness.serving.lifecycle import serve
from harness.serving.live_server import LiveServer
from harness.serving.solo.step_times import step_times_ms

# A start costs far more than a pass, so each start is timed well.
PASSES = 3
REHEARSAL_DECODE_TOKENS = 16  # a token can take a second when eight ranks share a GPU


@dataclass(kw_only=True)
class Measurement:
    evidence: Path
    attempt: Attempt | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    error: str | None = None
    diagnosis: Diagnosis | None = None

    def add_results(self, results: Sequence[Result]) -> None:
        """A metric that several tests record gets each test's name after its own."""
        counts = Counter([*self.metrics, *(name for result in results for name in result.metrics)])
        for result in results:
            test = result.id.rpartition("::")[2]
            for name, value in result.metrics.items():
                self.metrics[name if counts[name] == 1 else f"{name}.{test}"] = value
            if result.outcome == "error":
                raise InfrastructureError(result.message)
            if result.outcome not in ("passed", "failed"):
                self.notes.append(f"{test} was {result.outcome}: {result.message}")
            if result.outcome == "failed" and not self.error:
                self.error = f"{test}: {result.details or result.message}"
                self.diagnosis = result.diagnosis


MeasureFn = Callable[[Side, ProgressFn], Measurement]


def measure_launch(
    launch: Launch, tests: Sequence[str], side: Side, say: ProgressFn
) -> Measurement:
    """Time the server's steps, and then run `tests`, which are pytest ids, against it."""
    evidence = Evidence(launch, side.options)
    measurement = Measurement(evidence=evidence.folder, attempt=(attempt := evidence.attempt))
    # The attempt's record has the failure.
    with suppress(ServerError), serve(side.resolve(launch), evidence, say) as server:
        say("timing its steps")
        measurement.metrics = _fastest_steps(server) | attempt.metrics
        if tests:
            say(f"running {len(tests)} test(s)")
            measurement.add_results(_run_tests(tests, side, server))
        if measurement.diagnosis:
            evidence.record_failed_test(measurement.diagnosis)
        server.check_survived()
    measurement.metrics |= attempt.metrics  # those of memory are known only now
    if attempt.error:
        measurement.error, measurement.diagnosis = attempt.error, attempt.diagnosis
    return measurement


def _fastest_steps(server: LiveServer) -> dict[str, float]:
    if server.mode == "rehearsal":
        return step_times_ms(server, seed=0, decode_tokens=REHEARSAL_DECODE_TOKENS)
    passes = [step_times_ms(server, seed) for seed in range(PASSES)]
    return {name: min(times[name] for times in passes) for name in passes[0]}


def _run_tests(tests: Iterable[str], side: Side, server: LiveServer) -> list[Result]:
    # Hidden, so that `diagnose` of the attempt does not read our own report as a log.
    out, log = server.evidence_folder / ".tests", server.evidence_folder / ".tests.log"
    options = {"--server-url": server.url, "--runner": side.options.runner.name, "--out": out}
    if server.api_key:
        options["--engine-arg"] = f"--api-key={server.api_key}"
    argv = [sys.executable, "-m", "harness", "run", *(f"{k}={v}" for k, v in options.items())]
    argv += [f"./{test}" for test in tests]
    # Without main's history, by which a speed check would fail whichever side is slow today.
    env = {name: value for name, value in os.environ.items() if name != "MOE_HARNESS_HISTORY"}
    with ProcessTree([Command(argv, env, log, cwd=side.options.root)]) as tree:
        code = tree.wait(on_tick=server.check_alive)
    if code == ExitCode.BAD_INPUT or not (out / "results.json").exists():
        server.check_survived()
        raise InputError(f"the tests could not be run; see {near(log)}")
    return read_results(out).results
