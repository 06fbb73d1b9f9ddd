"""`history trends` over a million results, each with a metric, and 37 red nights by the command."""

import json
import random
import sqlite3
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from common import COMMAND, Targets

from harness.results.history.records import (
    Point,
    Series,
    Status,
    StoredFailure,
    StoredResult,
    iso_time,
)
from harness.results.history.store import open_history

RESULTS, DAY_S, START = 1_000_000, 86400, 1_700_000_000
CASE = '<testsuite><testcase classname="test_glm" name="test_accuracy">{}</testcase></testsuite>'


def entries(tests: int) -> Iterator[StoredResult]:
    """One result in 200 fails, and one test in 50 has a step in its metric."""
    generator, nights = random.Random(0), RESULTS // tests
    failure = StoredFailure(category="gpu-oom", message="out of memory")
    for test in range(tests):
        series = Series(
            f"registered/test_{test // 2}.py::test_a[TP8]", f"runner-{test % 2}", "real"
        )
        for night in range(nights):
            has_failed = generator.random() < 0.005
            status, cause = (Status.FAILED, "f") if has_failed else (Status.PASSED, None)
            point = Point(START + night * DAY_S, f"{night:040x}", status, False, cause)
            level = 90 if test % 50 == 0 and night > nights - 10 else 100
            metrics = {"output_tps": generator.gauss(level, 1)}
            yield StoredResult(series, point, 1.0, metrics, failure if has_failed else None)


def alerts(db: Path) -> list[dict[str, object]]:
    done = subprocess.run([COMMAND, "history", "trends", "--json", "--db", db], capture_output=True)
    return json.loads(done.stdout)["alerts"]


def first_night_with_an_alert(folder: Path) -> int:
    db, file, alerted = folder / "nights.db", folder / "junit.xml", []
    for night in range(1, 38):
        for runner, verdict in {
            "8-gpu-b200": "<failure>CUDA out of memory</failure>",
            "8-gpu-h200": "",
        }.items():
            file.write_text(CASE.format(verdict))
            origin = [
                "--runner",
                runner,
                f"--commit=c{night}",
                "--at",
                iso_time(START + night * DAY_S),
            ]
            subprocess.check_output([COMMAND, "history", "add", "--db", db, *origin, file])
        found = [(alert["kind"], alert["runner"], alert["passes_on"]) for alert in alerts(db)]
        alerted.append(found == [("never-passed", "8-gpu-b200", ["8-gpu-h200"])])
    return next((night for night in range(1, 38) if all(alerted[night - 1 :])), 0)


def main(folder: Path) -> None:
    targets = Targets()
    targets.equal("37 red nights alert from night", first_night_with_an_alert(folder), 2)
    for tests in (1000, 4000, 25_000):
        with open_history(db := folder / f"{tests}.db", write=True) as history:
            history.add(entries(tests))
        start = time.perf_counter()
        count, seconds = len(alerts(db)), time.perf_counter() - start
        with closing(sqlite3.connect(db)) as peer:
            for table in ("results", "metrics"):
                sum(1 for _ in peer.execute(f"SELECT * FROM {table}"))
        ratio = seconds / (time.perf_counter() - start - seconds)
        what = f"{tests} series, {count} alerts, {ratio:.1f} times a bare read of the rows"
        targets.at_most(what, seconds, 5, "s")
    targets.exit()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
