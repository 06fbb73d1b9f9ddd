"""What must hold after any trial. Each function yields the ways in which it does not."""

import json
import random
import signal
import sqlite3
import subprocess
from collections.abc import Iterator
from contextlib import closing, suppress
from xml.etree import ElementTree

from common import COMMAND

from soak.trial import SIGNALS, Trial
from soak.workloads import WORKLOADS

# A result is finished once pytest's main process has it, or a worker sent it this long ago.
IN_TRANSIT_S = 1.0


def the_harness_ends(trial: Trial) -> Iterator[str]:
    if trial.exit_code is None:
        yield "it was still running"


def no_orphan(trial: Trial) -> Iterator[str]:
    yield from trial.orphans


def no_stuck_lease(trial: Trial) -> Iterator[str]:
    yield from trial.held_leases


def no_false_pass(trial: Trial) -> Iterator[str]:
    passed = {test for test, outcome in _outcomes(trial).items() if outcome == "passed"}
    yield from (f"{test} never ended" for test in passed - trial.journal("succeeded").keys())
    for test, (began_at, server) in trial.journal("began").items():
        is_lost = trial.lost_server and server in (None, trial.lost_server)  # None: nobody listened
        if test in passed and is_lost and began_at > trial.struck_at:
            yield f"{test} passed without its {trial.victim}"
    if len(passed) < WORKLOADS[trial.script.workload].tests:
        if trial.exit_code == 0:
            yield f"exit code 0 with {len(passed)} passes"
        with suppress(OSError, ElementTree.ParseError):
            if not {"failure", "error"} & {element.tag for element in _junit(trial).iter()}:
                yield f"a green junit.xml with {len(passed)} passes"


def no_finished_result_lost(trial: Trial) -> Iterator[str]:
    cut_at = float("inf")
    if trial.script.fault in SIGNALS and trial.struck_at:
        cut_at = trial.struck_at
    sent = {test for test, (at, _) in trial.journal("sent").items() if at < cut_at - IN_TRANSIT_S}
    results = _results(trial)
    for test in sent | trial.journal("reported").keys():
        if test not in results or "before this test finished" in results[test]["message"]:
            yield test


def valid_junit(trial: Trial) -> Iterator[str]:
    try:
        root = _junit(trial)
    except FileNotFoundError:
        if trial.journal("began"):
            yield "there is none, though tests ran"
        return
    except ElementTree.ParseError as error:
        yield str(error)
        return
    tags = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
    for attribute, tag in tags.items():
        if int(root[0].attrib[attribute]) != len(root.findall(f".//{tag}")):
            yield f"its count of {attribute} is wrong"
    cases = {_property(case, "id"): _property(case, "outcome") for case in root.iter("testcase")}
    for test in trial.journal("reported"):
        if cases.get(test) != _outcomes(trial).get(test):
            yield f"{test} is {cases.get(test)} there, and not in results.json"


def the_history_opens(trial: Trial) -> Iterator[str]:
    """One night is added in peace, and a second meets the trial's fault."""
    try:
        count = len(_junit(trial).findall(".//testcase"))
    except (OSError, ElementTree.ParseError):  # which is another promise's to judge
        return
    db, fault = trial.disk / "main.db", trial.script.fault
    add = [COMMAND, "history", "add", f"--db={db}", trial.disk / "out"]
    quietly = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    subprocess.run([*add, "--commit=first"], **quietly)
    if fault == "full disk":
        trial.fill_disk()
    with subprocess.Popen([*add, "--commit=second"], **quietly) as adding:
        # Most of its life is spent on imports, so wait for its transaction.
        while adding.poll() is None and not db.with_name("main.db-journal").exists():
            pass
        if fault and fault != "full disk":
            with suppress(subprocess.TimeoutExpired):
                adding.wait(random.Random(trial.script.seed).random() / 1000)
            adding.send_signal(signal.Signals[fault] if fault in SIGNALS else signal.SIGKILL)
    trial.make_room()
    trends = subprocess.run(
        [COMMAND, "history", "trends", "--json", "--db", db], capture_output=True
    )
    if b'"alerts"' not in trends.stdout:
        yield "`history trends` cannot read it"
    with closing(sqlite3.connect(db)) as history:
        nights = dict(history.execute("SELECT sha, count(*) FROM results GROUP BY sha"))
        if history.execute("PRAGMA integrity_check").fetchall() != [("ok",)]:
            yield "it is corrupt"
    if nights not in ({"first": count}, {"first": count, "second": count}):
        yield f"it holds {nights}, of {count} results a night"


def a_healthy_run_passes(trial: Trial) -> Iterator[str]:
    if trial.struck_at is None and trial.exit_code != 0:
        messages = (result["message"] for result in _results(trial).values())
        yield next(filter(None, messages), f"exit code {trial.exit_code}")


PROMISES = (
    the_harness_ends,
    no_orphan,
    no_stuck_lease,
    no_false_pass,
    no_finished_result_lost,
    valid_junit,
    the_history_opens,
    a_healthy_run_passes,
)


def _results(trial: Trial) -> dict[str, dict]:
    with suppress(FileNotFoundError):
        run = json.loads((trial.disk / "out/results.json").read_text())
        return {result["id"]: result for result in run["results"]}
    return {}


def _outcomes(trial: Trial) -> dict[str, str]:
    return {test: result["outcome"] for test, result in _results(trial).items()}


def _junit(trial: Trial) -> ElementTree.Element:
    return ElementTree.parse(trial.disk / "out/junit.xml").getroot()


def _property(case: ElementTree.Element, name: str) -> str | None:
    return next((p.get("value") for p in case.iter("property") if p.get("name") == name), None)
