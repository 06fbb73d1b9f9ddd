"""The manual's recipe for SGLang's own evaluator, and sampled GSM8K, against real SGLang."""

import json
import uuid
from pathlib import Path

import pytest

from harness.runtime.provision.cpu_engine import SHIM, cpu_engine_folder
from manual import blocks

pytestmark = [pytest.mark.engine, pytest.mark.slow]

TESTS = """
SGLANG_PYTHON = "./sglang-python"
OPTIONS = ["--gsm8k-data-path=theirs.jsonl", "--num-shots=1", "--max-tokens=1", "--temperature=1"]

def test_run_eval(server, tmp_path):
    scores = run_eval(server, tmp_path, "--eval-name=gsm8k", "--repeat=3", *OPTIONS)
    checks.accuracy(server, scores, name="sums", reference=0.99)

def test_gsm8k(server):
    score = checks.gsm8k(
        server, floor=0, data="ours.jsonl", shots=1, max_tokens=4,
        thinking=True, temperature=0.6, top_p=0.95, repeats=2, extra_body={"top_k": 20},
    )
    assert (score.total, score.samples) == (8, 16)
"""


@pytest.fixture
def model_name():
    """The evaluator writes its reports to /tmp, under the model's name."""
    name = uuid.uuid4().hex
    yield name
    for suffix in ("html", "json"):
        Path(f"/tmp/gsm8k_{name}.{suffix}").unlink(missing_ok=True)


def write_questions(project, name, answers):
    rows = ({"question": f"{n} + 1000?", "answer": answer} for n, answer in enumerate(answers))
    project.write(name, "".join(json.dumps(row) + "\n" for row in rows))


def test_the_recipe_gives_run_evals_own_score_and_gsm8k_can_sample(project, model_name):
    # For the evaluator, a reply with no number matches an answer with none: noise can be right.
    write_questions(project, "theirs.jsonl", ["unknown", "#### 1001", "unknown"] * 3)
    write_questions(project, "ours.jsonl", ["#### 1000"] * 9)
    python = f'PYTHONPATH="{SHIM}" exec "{cpu_engine_folder()}/bin/python" "$@"'
    project.write("sglang-python", f"#!/bin/sh\n{python}\n").chmod(0o755)
    (recipe,) = (block for block in blocks("checks.md", "python") if "def run_eval" in block)
    args = ["--api-key=not-for-strangers", f"--served-model-name={model_name}"]
    project.register(body=recipe + TESTS, model=f"Model(TINY_MOE, args={args})")

    project.run("run", "--runner=cpu", "-k", "not test_sampled", code=1)

    results = project.results()
    assert results["test_gsm8k[TP1]"]["outcome"] == "passed"
    result = results["test_run_eval[TP1]"]
    assert "of 8, from 24 samples)" in result["message"], result["details"]
    diagnosis = result["diagnosis"]
    assert (diagnosis["category"], diagnosis["facts"]["detail"]) == ("accuracy", "sums")
    theirs = json.loads(Path(f"/tmp/gsm8k_{model_name}.json").read_text())
    assert theirs["output_throughput"] > 0  # its requests were let in
    assert 0 < theirs["mean_score"] < 1
    assert result["metrics"] == {"sums_accuracy": pytest.approx(theirs["mean_score"], abs=1e-5)}
