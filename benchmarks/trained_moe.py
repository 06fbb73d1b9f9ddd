"""Parity and GSM8K, with their defaults, on a trained MoE that the CPU engine can serve.

usage: trained_moe.py parity [PRECISION...]
       trained_moe.py gsm8k TEST_JSONL
"""

import json
import re
import shutil
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

from common import COMMAND, Targets
from huggingface_hub import snapshot_download

from harness.runtime.provision.cpu_engine import SHIM, cpu_engine_folder

MODEL = "ibm-granite/granite-3.1-1b-a400m-instruct"
QUESTIONS = 30
# On two cores, a reply that loops to the usual 2,048 would outlast its request,
# and so would 30 replies at once.
MAX_TOKENS, CONCURRENCY = 256, 15
# The usual five take twice as long.
SHOTS = 1
# The type of the weights, and what the plugin in rounding/ does to the activations.
PRECISIONS = {
    "float32": ("float32", None),
    "bf16": ("bfloat16", None),
    "fp8": ("bfloat16", "fp8"),
    "nvfp4": ("bfloat16", "nvfp4"),
}
HEAD = """
from harness import *

pytestmark = register(
    Model({model!r}, args={args!r}, env={env!r}),
    variants=[Variant(), Variant(tp=2), Variant(tp=2, name="swapped")],
    runners=["cpu"],
    suite="bench",
)
"""
PARITY = """
def test_parity(server):
    checks.parity(server)
"""
GSM8K = """
import subprocess

def test_gsm8k(server):
    checks.gsm8k(server, floor=0, **{options!r})
    server.request("/flush_cache", {{}})
    with open("theirs.txt", "w") as output:
        subprocess.run([*{evaluator!r}, "--base-url", server.url], stdout=output, check=True)
"""


def swap_experts(weights: Path) -> None:
    """The first two rows of each router change places."""
    with weights.open("r+b") as file:
        start = 8 + struct.unpack("<Q", file.read(8))[0]
        for name, tensor in json.loads(file.read(start - 8)).items():
            if "router" in name:
                first, end = tensor["data_offsets"]
                row = (end - first) // tensor["shape"][0]
                file.seek(start + first)
                rows = file.read(2 * row)
                file.seek(start + first)
                file.write(rows[row:] + rows[:row])


def harness(project: Path, *args: str) -> None:
    subprocess.run([COMMAND, *args], cwd=project, stdout=subprocess.DEVNULL)


def results_in(folder: Path) -> dict[str, dict]:
    results = json.loads((folder / "results.json").read_text())["results"]
    return {result["id"].partition("[")[2][:-1]: result for result in results}


def parity(project: Path, precisions: list[str], targets: Targets) -> None:
    swapped = shutil.copytree(snapshot_download(MODEL), project / "swapped")
    swap_experts(swapped / "model.safetensors")
    (profile := project / "runners/cpu.toml").parent.mkdir()
    for name in precisions:
        dtype, rounding = PRECISIONS[name]
        plugin = {
            "ROUNDING": rounding,
            "PYTHONPATH": str(Path(__file__).absolute().with_name("rounding")),
        }
        head = HEAD.format(model=MODEL, args=[f"--dtype={dtype}"], env=plugin if rounding else {})
        (project / "test_a.py").write_text(head + PARITY)
        run = ["run", "test_a.py", "--runner=cpu"]
        profile.write_text("")
        harness(project, *run, "--variant=TP1", "--variant=TP2", f"--out={name}-healthy")
        profile.write_text(f"[models]\n'{MODEL}' = '{swapped}'")
        harness(project, *run, "--variant=swapped", f"--out={name}-broken")
        harness(project, "merge", f"{name}-healthy", f"{name}-broken", f"--out={name}")
        for variant, result in results_in(project / name).items():
            found = result["diagnosis"]["category"] if result["diagnosis"] else result["outcome"]
            wanted = "accuracy" if variant == "swapped" else "passed"
            targets.equal(f"{name} {variant} {result['metrics']}", found, wanted)
            print(f"        {result['message']}"[:200], flush=True)


def gsm8k(project: Path, data: str, targets: Targets) -> None:
    # The evaluator imports this package for other benchmarks, and the CPU engine leaves it out.
    (stubs := project / "stubs").mkdir()
    (stubs / "datasets.py").write_text("load_dataset = None")
    evaluator = ["env", f"PYTHONPATH={SHIM}:{stubs}", str(cpu_engine_folder() / "bin/python")]
    evaluator += [
        "-m",
        "sglang.test.run_eval",
        f"--max-tokens={MAX_TOKENS}",
        f"--num-threads={CONCURRENCY}",
    ]
    evaluator += ["--eval-name=gsm8k", f"--num-examples={QUESTIONS}", f"--gsm8k-data-path={data}"]
    evaluator += [f"--num-shots={SHOTS}"]
    head = HEAD.format(model=MODEL, args=["--dtype=float32", "--max-total-tokens=12288"], env={})
    options = {"questions": QUESTIONS, "max_tokens": MAX_TOKENS, "concurrency": CONCURRENCY}
    body = GSM8K.format(options=options | {"data": data, "shots": SHOTS}, evaluator=evaluator)
    (project / "test_a.py").write_text(head + body)
    harness(project, "run", "test_a.py", "--runner=cpu", "--variant=TP2")
    result = results_in(project / "out")["TP2"]
    print(result["metrics"], flush=True)
    if result["outcome"] != "passed":
        sys.exit(result["details"])
    ours = round(QUESTIONS * result["metrics"]["gsm8k_accuracy"])
    (score,) = re.findall(r"^Score: (\S+)", (project / "theirs.txt").read_text(), re.MULTILINE)
    theirs = round(QUESTIONS * float(score))
    targets.at_most(f"{ours} right against SGLang's {theirs}", abs(ours - theirs), 1, "answers")


if __name__ == "__main__":
    targets = Targets()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "pytest.ini").touch()
        if sys.argv[1] == "gsm8k":
            gsm8k(Path(folder), str(Path(sys.argv[2]).absolute()), targets)
        else:
            parity(Path(folder), sys.argv[2:] or list(PRECISIONS), targets)
    targets.exit()
