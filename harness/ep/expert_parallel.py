from pathlib import Path
from typing import Any, Literal

import pytest

from harness.diagnose.diagnosis import DiagnosedError
from harness.ep.arrangement import Request
from harness.ep.describe import describe_failure
from harness.ep.interpreter import MissingPackageError
from harness.ep.outcome import Outcome
from harness.ep.trial import run_trial
from harness.provision.cache import Say
from harness.serving.logbook import Logbook
from harness.serving.settings import Settings
from harness.spec.errors import InputError, NodeLostError, suggest


class ExpertParallel:
    """What the `ep` fixture gives a test. Its methods take the fields of `Request`."""

    def __init__(self, settings: Settings, folder: Path, logbook: Logbook, say: Say) -> None:
        self.runner = settings.runner
        self._settings, self._folder, self._logbook, self._say = settings, folder, logbook, say

    def check(self, *, skip_if_missing: bool = False, **request: Any) -> Outcome:
        """As `ep check`. With `skip_if_missing`, a back end that is not installed is no failure."""
        try:
            return self._run("check", request)
        except MissingPackageError as error:
            if not skip_if_missing:
                raise
            pytest.skip(str(error))

    def bench(self, **request: Any) -> Outcome:
        """As `ep bench`. Each logical bandwidth becomes a metric, for the history to follow."""
        return self._run("bench", request)

    def _run(self, task: Literal["check", "bench"], request: dict[str, Any]) -> Outcome:
        if unknown := sorted(request.keys() - (known := vars(Request()))):
            raise InputError(f"ep.{task} takes no {unknown[0]}; {suggest(unknown[0], known)}")
        outcome = run_trial(task, Request(**request), self._settings, self._folder, self._say)
        for rate in outcome.rates.operations if outcome.rates else ():
            name = "_".join(dict.fromkeys([rate.mode, rate.operation, "gbps"]))
            self._logbook.metrics[name.replace("-", "_").replace("+", "_")] = rate.logical_gbps
        if outcome.has_lost_a_node:
            raise NodeLostError(describe_failure(outcome))
        if outcome.outcome != "passed":
            raise DiagnosedError(describe_failure(outcome), outcome.diagnosis)
        return outcome
