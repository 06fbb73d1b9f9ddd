"""Start the two sides by turns on the same GPUs, until the answer is clear."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from harness.core.errors import InfrastructureError, InputError
from harness.core.files import near
from harness.core.progress import ProgressFn, prefixed
from harness.core.wrapping import wrap
from harness.experiments.compare.measurement import MeasureFn, Measurement
from harness.experiments.compare.metric_names import is_speed, metrics_to_judge
from harness.experiments.compare.sequential_test import Metrics, SequentialTest, SideName
from harness.experiments.compare.sides import Side
from harness.serving.retries import Retries

WARM_UP = 0  # in place of a round's number
# No change to the engine causes these, so they count against neither side.
_MACHINE_FAULTS = ("gpu-hardware", "gpu-busy", "disk-full")
# A change can cause these, but where "before" has them too, the machine is the likelier cause.
_LIKELY_MACHINE_FAULTS = (
    *("driver-mismatch", "host-limit", "host-oom", "shm-exhausted"),
    *("rdma-setup", "network-fault"),
)


@dataclass(frozen=True, kw_only=True)
class Policy:
    metrics: Sequence[str]  # as the user named them; none means every speed
    max_rounds: int
    tolerance: float
    retries: Retries


@dataclass(frozen=True)
class Start:
    side: SideName
    round: int
    measurement: Measurement


class Comparison:
    def __init__(
        self, id: str, sides: Sequence[Side], measure: MeasureFn, policy: Policy, folder: Path
    ) -> None:
        self.sides = {
            side.name: replace(side, options=replace(side.options, out=folder / side.name))
            for side in sides
        }
        self.id, self.folder = id, folder
        self.starts: list[Start] = []
        self.failure: Start | None = None  # of "after"
        self.test = SequentialTest([], policy.max_rounds, policy.tolerance)
        self._measure, self._policy = measure, policy

    @property
    def verdict(self) -> str:
        return "failed" if self.failure else self.test.verdict

    @property
    def is_finished(self) -> bool:
        return bool(self.failure) or self.test.is_over

    def run(self, say: ProgressFn) -> None:
        """What has been found stays in this object, even after an error or Ctrl-C."""
        test = self.test
        # A side's first start may compile kernels and read cold files, so it does not count.
        self._choose_metrics(self._start("before", WARM_UP, say))
        self._start("after", WARM_UP, say)
        while not self.is_finished:
            number, measured = len(test.rounds) + 1, []
            for side in test.next_order:
                measured.append(self._start(side, number, say))
                if self.failure:
                    return
            test.add_round(measured)
            say(f"after round {number} of at most {test.max_rounds}: {test.verdict}")

    def _choose_metrics(self, measured: Metrics) -> None:
        positive = [name for name, value in measured.items() if value > 0]
        self.test.judged = metrics_to_judge(positive, self._policy.metrics)
        if not self.test.judged:
            raise InputError("its tests record no speed; leave out --run-tests to time its steps")

    def _start(self, side: SideName, round: int, say: ProgressFn) -> Metrics:
        stage = "warm-up" if round == WARM_UP else f"round {round}"
        say = prefixed(say, f"{stage}, {side}  ")
        measurement = self._measure_with_retries(self.sides[side], say)
        self.starts.append(start := Start(side, round, measurement))
        if measurement.error:
            _raise_unless_a_regression(start)
            self.failure = start
        else:
            self._check_same_gpus(measurement)
            speeds = (name for name in measurement.metrics if is_speed(name))
            say(", ".join(f"{name} {measurement.metrics[name]:.5g}" for name in speeds))
        return measurement.metrics

    def _measure_with_retries(self, side: Side, say: ProgressFn) -> Measurement:
        attempts = 1
        while True:
            say("starting")
            measurement = self._measure(side, say)
            if not self._policy.retries.wait_for_another(measurement.diagnosis, attempts, say):
                return measurement
            attempts += 1

    def _check_same_gpus(self, measurement: Measurement) -> None:
        """Slurm keeps the nodes for us, but a node that is shared could lease other GPUs."""
        first, now = self.starts[0].measurement.attempt, measurement.attempt
        if first and now and (first.nodes, first.gpus) != (now.nodes, now.gpus):
            raise InfrastructureError(
                f"{near(measurement.evidence)} got other GPUs than the first start; "
                "ask Slurm for whole nodes with --exclusive in the profile's salloc_args"
            )


def _raise_unless_a_regression(start: Start) -> None:
    measurement, faults = start.measurement, [*_MACHINE_FAULTS]
    if start.side == "before":
        faults += _LIKELY_MACHINE_FAULTS
    lines = wrap(
        textwrap.indent(f"{measurement.error}\nevidence: {near(measurement.evidence)}", "  ")
    )
    details = "\n".join(lines)
    diagnosis = measurement.diagnosis
    if diagnosis and (diagnosis.retryable or diagnosis.category in faults):
        raise InfrastructureError(f"the machine failed a start of {start.side}:\n{details}")
    if start.side == "before":
        raise InputError(f"before fails, so there is nothing to compare with:\n{details}")
