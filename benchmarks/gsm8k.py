"""Known scores through the whole command, and the check's error rates by simulation.

usage: gsm8k.py FOLDER   (with test.jsonl and example_model_solutions.jsonl.gz, from OpenAI)
"""

import gzip
import json
import random
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from common import COMMAND, Targets

from harness.checks.pass_mark import mark_for_reference
from harness.checks.standard import FALSE_ALARM_RATE

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from scripted_server import ScriptedServer

KNOWN = {
    "6b_finetuning": 285,
    "6b_verification": 512,
    "175b_finetuning": 457,
    "175b_verification": 739,
}
QUESTIONS, REFERENCE, RUNS = 1314, 0.967, 20_000
TEST = """
from harness import *
pytestmark = register(Model(TINY_MOE), runners=["cpu"], suite="bench")

def test_accuracy(server):
    checks.gsm8k(server, floor=0.2, data={folder!r})
"""


def served_count(folder: Path, model: str) -> int:
    with gzip.open(folder / "example_model_solutions.jsonl.gz") as lines:
        solutions = {row["question"]: row[model]["solution"] for row in map(json.loads, lines)}
    with ScriptedServer() as server, tempfile.TemporaryDirectory() as project:
        server.answer = lambda p: solutions[p.rpartition("Question: ")[2].removesuffix("\nAnswer:")]
        Path(project, "test_a.py").write_text(TEST.format(folder=str(folder)))
        argv = [COMMAND, "run", "test_a.py", "--runner=cpu", f"--server-url={server.url}"]
        output = subprocess.check_output(argv, cwd=project, text=True, stderr=subprocess.STDOUT)
        server.shutdown()
    return int(re.findall(rf"\((\d+) of {QUESTIONS}\)", output)[0])


def simulate(accuracy: float) -> tuple[float, float]:
    """The percentage of runs that fail, and the mean number of questions that a run asks."""
    mark, generator = mark_for_reference(REFERENCE, QUESTIONS, FALSE_ALARM_RATE), random.Random(0)
    failures = asked = 0
    for _ in range(RUNS):
        answered = wrong = 0
        while answered < QUESTIONS and QUESTIONS - wrong >= mark.correct:
            answered, wrong = answered + 1, wrong + (generator.random() >= accuracy)
        failures, asked = failures + (answered - wrong < mark.correct), asked + answered
    return 100 * failures / RUNS, asked / RUNS


def main(folder: Path) -> None:
    targets = Targets()
    for model, correct in KNOWN.items():
        targets.equal(f"correct answers of {model}", served_count(folder, model), correct)
    targets.at_most(f"false alarms at {REFERENCE}", simulate(REFERENCE)[0], 1, "%")
    targets.at_least("a drop of 3 points is caught", simulate(REFERENCE - 0.03)[0], 95, "%")
    print(f"a model that scores 0.5 is stopped after {simulate(0.5)[1]:.0f} questions")
    targets.exit()


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
