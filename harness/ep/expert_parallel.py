from pathlib import Path
from typing import Any, Literal

import pytest

from harness.core.check_results import CheckResults
from harness.core.errors import InputError, NodeLostError, suggest
from harness.core.progress import ProgressFn
from harness.diagnose.diagnosis import DiagnosedError
from harness.ep.arrangement import EpRequest
from harness.ep.describe import describe_failure
from harness.ep.interpreter import MissingPackageError
from harness.ep.trial import run_trial
from harness.runtime.options import RunOptions


class ExpertParallel:
    """What the `ep` fixture gives a test. Its methods take the fields of `EpRequest`."""

    def __init__(
        self, options: RunOptions, folder: Path, check_results: CheckResults, say: ProgressFn
    ) -> None:
        self.runner = options.runner.name
        self.nodes, self.gpus_per_node = options.runner.nodes, options.runner.gpus
        self._options, self._folder = options, folder
        self._check_results, self._say = check_results, say

    def check(self, *, skip_if_missing: bool = False, **request: Any) -> None:
        """As `ep check`. With `skip_if_missing`, a back end that is not installed is no failure."""
        try:
            self._run("check", request)
        except MissingPackageError as error:
            if not skip_if_missing:
                raise
            pytest.skip(str(error))

    def bench(self, **request: Any) -> dict[str, float]:
        """As `ep bench`. Returns each logical bandwidth, and records it as a metric."""
        return self._run("bench", request)

    def _note_folder(self, folder: Path) -> None:
        self._check_results.leases.append(folder.relative_to(self._options.out).as_posix())

    def _run(self, task: Literal["check", "bench"], request: dict[str, Any]) -> dict[str, float]:
        if unknown := sorted(request.keys() - (known := vars(EpRequest()))):
            raise InputError(f"ep.{task} takes no {unknown[0]}; {suggest(unknown[0], known)}")
        outcome = run_trial(
            task, EpRequest(**request), self._options, self._folder, self._say, self._note_folder
        )
        metrics = {}
        if outcome.rates:
            for rate in outcome.rates.operations:
                name = "_".join(dict.fromkeys([rate.mode, rate.operation, "gbps"]))
                metrics[name.replace("-", "_").replace("+", "_")] = rate.logical_gbps
        self._check_results.metrics |= metrics
        if outcome.has_lost_a_node:
            raise NodeLostError(describe_failure(outcome))
        if outcome.outcome != "passed":
            raise DiagnosedError(describe_failure(outcome), outcome.diagnosis)
        return metrics
