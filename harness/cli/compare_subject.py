"""From the id that `compare` is given to the one launch that it starts and measures."""

import os
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from harness.core.attempt_folders import ATTEMPT_FILE, AttemptFolder
from harness.core.errors import InputError
from harness.core.progress import ProgressFn
from harness.core.records import Result
from harness.core.registration import Launch
from harness.experiments.compare.machines import (
    NothingToCompareError,
    Size,
    blaming,
    prepare_launch,
)
from harness.experiments.compare.measurement import MeasureFn, Measurement, measure_launch
from harness.experiments.compare.sides import Side
from harness.suites.catalog import Catalog
from harness.suites.plugin.solo_test import test_memory_and_step_time
from harness.suites.sglang.file_attempt import FileAttempt
from harness.suites.sglang.file_run import python_for_files
from harness.suites.sglang.parts import FilePart
from harness.suites.sglang.policy import FilePolicy
from harness.suites.sglang.stand_in_checks import launches_alone
from harness.suites.sglang.tree import SglangTree


@dataclass(frozen=True)
class Subject:
    id: str
    measure: MeasureFn
    size: Size


def choose_subject(
    catalog: Catalog, sides: Sequence[Side], runs_tests: bool, say: ProgressFn
) -> Subject:
    (id,) = catalog.args.paths
    registered = catalog.collected.tests if catalog.collected else {}
    parts = [part for part in catalog.sglang_parts if part.registration.disabled is None]
    if runs_tests and parts and not registered:
        _check_one([part.id for part in parts], id)
        return _part_with_its_tests(parts[0], catalog, sides, say)
    found = [each for part in parts for each in launches_alone(part, catalog.options)]
    launches = [*registered, *(each for each in found if isinstance(each, Launch))]
    if not launches:
        raise NothingToCompareError(_why_none(catalog, found))
    _check_one([launch.id for launch in launches], id)
    (launch,) = launches
    tests = []
    if launch.is_discovered and not catalog.options.has_dummy_weights:
        say("this times the server's steps; --run-tests runs the file's own tests instead")
    if runs_tests or "::" in id:
        # Solo mode's own test exists only under --solo, and it would time the same steps.
        own = f"::{test_memory_and_step_time.__name__}["
        tests = [test for test in registered[launch] if own not in test]
    size = prepare_launch(launch, sides, catalog.runners, say)
    return Subject(launch.id, partial(measure_launch, launch, tests), size)


def _check_one(ids: Sequence[str], given: str) -> None:
    if len(ids) > 1:
        raise InputError(f"{given} has {len(ids)} launches; name one, such as '{ids[0]}'")


def _why_none(catalog: Catalog, reasons: Sequence[object]) -> str:
    (id,), runner = catalog.args.paths, catalog.args.moe_runner
    if reasons:
        return f"{id}: {reasons[0]}"
    for part in catalog.sglang_parts:
        return f"{id} is disabled: {part.registration.disabled}"
    for launch in catalog.launch_units:
        if runner and runner not in launch.runners:
            return f"{launch.id} needs {' or '.join(launch.runners)}, and not {runner}"
        return f"{id} starts no server"
    return catalog.why_empty()


def _part_with_its_tests(
    part: FilePart, catalog: Catalog, sides: Sequence[Side], say: ProgressFn
) -> Subject:
    """Such a file starts its own servers, and holds every GPU."""
    if catalog.options.has_dummy_weights:
        raise InputError("the tests of SGLang's files need true weights; leave out --run-tests")
    pythons = {}
    for side in sides:
        with blaming(side):
            sources = [catalog.tree.sources[part.file]]
            pythons[side.name] = python_for_files(sources, side.options, say)

    def measure(side: Side, say: ProgressFn) -> Measurement:
        return _run_part(catalog.tree, part, pythons[side.name], side, say)

    return Subject(part.id, measure, Size(len(catalog.options.gpus)))


def _run_part(
    tree: SglangTree, part: FilePart, python: str, side: Side, say: ProgressFn
) -> Measurement:
    result = Result(id=part.id)
    timeout_s = FilePolicy(timeout_from_est_time=True).timeout_s(part.registration.est_time)
    # Its log has the output.
    with Path(os.devnull).open("w") as nowhere, redirect_stdout(nowhere):
        FileAttempt(tree, part, side.options, say).run(python, timeout_s, result)
    folder = AttemptFolder(side.options.out / (result.attempt or ""))
    measurement = Measurement(evidence=folder.path)
    measurement.add_results([result])
    if folder.has(ATTEMPT_FILE):
        measurement.attempt = folder.read_attempt()
        measurement.metrics |= measurement.attempt.metrics
    return measurement
