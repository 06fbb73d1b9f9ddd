"""Solo mode on one real H200, at full size. Needs SGLang here.

usage: gpu_solo.py WORK_DIR [STEP...]     the steps are accuracy, launches, oom and regressions

Each step may have a call of its own. $SOLO_FLAGS are added to every server, and $SOLO_DSA_FLAGS to
GLM's, for an engine that lacks SGLang's default kernels.
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path
from statistics import fmean
from typing import Any

from common import Targets

HERE = Path(__file__).resolve().parent
TEST = """
from harness import MTP, Model, Variant, checks, register

pytestmark = register(
    Model({model!r}, args={flags!r}), variants=[{variants}], runners=["8-gpu-h200"], suite="bench"
)

def test_generates(server):
    checks.generates(server)
"""
DP_MTP = "Variant(tp=8, dp=8, mtp=MTP(steps=3), mem_fraction=0.85)"
# The same weights and steps as TP8, with fewer graphs and requests, for twelve runs in a row.
BRIEF_FLAGS = ["--cuda-graph-max-bs-decode=8", "--max-running-requests=32"]
BRIEF = f"Variant(tp=8, name='brief', mem_fraction=0.85, args={BRIEF_FLAGS})"
GLM_VARIANTS = f"Variant(tp=8, mem_fraction=0.85), Variant(tp=8, dp=8), {DP_MTP}, {BRIEF}"
GLM_TP8, GLM_DP8, GLM_BRIEF = (f"registered/test_glm.py[{v}]" for v in ("TP8", "TP8+DP8", "brief"))
OTHERS = (
    "registered/test_glm.py[TP8+DP8+MTP]",
    "registered/test_deepseek.py[TP8+DP8+MTP]",
    "registered/test_qwen.py[TP4]",
)
# GLM-5.1-FP8 as TP8 at 0.85, in a public log of eight H200s.
REAL_WEIGHTS_GIB, REAL_TOKENS = 89.24, 300_352
TOO_HIGH = 0.97
BASELINE_RUNS = UNCHANGED_RUNS = 5
WARM_LAUNCH_S = 120


def write_project() -> None:
    flags = shlex.split(os.environ.get("SOLO_FLAGS", ""))
    dsa_flags = shlex.split(os.environ.get("SOLO_DSA_FLAGS", ""))
    tests = {
        "glm": ("zai-org/GLM-5.1-FP8", GLM_VARIANTS, dsa_flags or flags),
        "deepseek": ("deepseek-ai/DeepSeek-V3", DP_MTP, flags),
        "qwen": ("./qwen3-next", "Variant(tp=4, mem_fraction=0.85)", flags),
    }
    Path("pytest.ini").touch()
    for folder in ("registered", "runners"):
        Path(folder).mkdir(exist_ok=True)
    Path("runners/8-gpu-h200.toml").write_text("exit_timeout_s = 1\n")  # nothing is to be saved
    shutil.copytree(HERE / "qwen3-next", "qwen3-next", dirs_exist_ok=True)
    for name, (model, variants, own) in tests.items():
        text = TEST.format(model=model, variants=variants, flags=own)
        Path(f"registered/test_{name}.py").write_text(text)


def harness(*args: str, **env: str) -> str:
    argv = [sys.executable, "-m", "harness", *args]
    output = subprocess.run(argv, stdout=subprocess.PIPE, text=True, env=os.environ | env).stdout
    print(output, flush=True)
    return output


def run(launch: str, out: str, *args: str, **env: str) -> tuple[Any, float]:
    """The result of solo mode's own test, which any failure of the launch reaches first."""
    began = time.monotonic()
    harness("run", "--solo", launch, f"--out={out}", *args, **env)
    first, *others = json.loads(Path(out, "results.json").read_text())["results"]
    if first["outcome"] == "passed":
        first["outcome"] = others[0]["outcome"]
    return first, time.monotonic() - began


def accuracy(targets: Targets) -> None:
    result, seconds = run(GLM_TP8, "accuracy")
    targets.equal(GLM_TP8, result["outcome"], "passed")
    metrics = result["metrics"]
    off = abs(metrics["weights_gib"] / REAL_WEIGHTS_GIB - 1)
    targets.at_most(f"weights of {metrics['weights_gib']} GiB, from the real", 100 * off, 1, "%")
    off_gib = abs(1 - REAL_TOKENS / metrics["kv_tokens"]) * metrics["pools_gib"]
    targets.at_most(f"a pool of {metrics['kv_tokens']:,.0f}, from the real", off_gib, 1, "GiB")
    targets.at_most("the whole command, if its caches were warm", seconds, WARM_LAUNCH_S, "s")


def launches(targets: Targets) -> None:
    for number, launch in enumerate(OTHERS):
        targets.equal(launch, run(launch, f"launch-{number}")[0]["outcome"], "passed")


def oom(targets: Targets) -> None:
    failure, _ = run(GLM_DP8, "oom", f"--mem-fraction-static={TOO_HIGH}")
    targets.equal(f"DP8 at {TOO_HIGH}", (failure["diagnosis"] or {}).get("category"), "gpu-oom")
    replay = json.loads(harness("repro", "--solo", "--json", f"oom/{failure['attempt']}"))
    targets.equal("its replay has the same fingerprint", replay["reproduced"], True)
    (tuning,) = json.loads(harness("tune", "--solo", "--json", GLM_DP8))["launches"]
    targets.equal(f"tune, in {tuning['starts']} starts", tuning["result"], "tuned")
    targets.equal("DP8 from its lock entry", run(GLM_DP8, "tuned")[0]["outcome"], "passed")
    (attempt,) = json.loads(Path("tuned/results.json").read_text())["attempts"].values()
    targets.equal("its fraction", attempt["fraction"]["value"], tuning["fraction"])


def regressions(targets: Targets) -> None:
    """Runs that an earlier call finished are not made again."""

    def once(out: str, *args: str, **env: str) -> tuple[Any, float]:
        if not (saved := Path(f"{out}.json")).exists():
            saved.write_text(json.dumps(run(GLM_BRIEF, out, *args, **env)))
        return json.loads(saved.read_text())

    baselines = [once(f"main-{number}") for number in range(BASELINE_RUNS)]
    for number in range(BASELINE_RUNS):
        harness("history", "add", "--db=main.db", f"--commit=main-{number}", f"main-{number}")

    step_ms = fmean(result["metrics"]["decode_step_ms"] for result, _ in baselines)
    path = os.pathsep.join([str(HERE / "planted"), os.environ.get("PYTHONPATH", "")])
    for name, planted, metric in (
        ("1 GiB", {"PLANTED_GIB": "1"}, "buffers_gib"),
        ("5%", {"PLANTED_MS": str(0.05 * step_ms)}, "decode_step_ms"),
    ):
        result, _ = once(f"planted-{metric}", "--history=main.db", PYTHONPATH=path, **planted)
        targets.equal(f"a planted {name} is named", f": {metric}: " in result["message"], True)
    for number in range(UNCHANGED_RUNS):
        result, _ = once(f"unchanged-{number}", "--history=main.db")
        targets.equal(f"unchanged run {number + 1}", result["outcome"], "passed")


def main(work: Path, steps: list[str]) -> None:
    known = {step.__name__: step for step in (accuracy, launches, oom, regressions)}
    work.mkdir(parents=True, exist_ok=True)
    os.chdir(work)
    write_project()
    targets = Targets()
    for step in [known[name] for name in steps or known]:
        step(targets)
    targets.exit()


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), sys.argv[2:])
