"""A user's project in a temporary folder, driven through the real command."""

import json
import os
import subprocess
import sys
import textwrap
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from junitparser import JUnitXml

from harness.core.locks import try_lock

REPO = Path(__file__).parent.parent
LOGS = REPO / "tests/data/logs"
FAKES = REPO / "tests/fakes"
BIN = Path(sys.executable).parent
CONFIG = {
    "num_hidden_layers": 8,
    "hidden_size": 64,
    "vocab_size": 1000,
    "num_attention_heads": 8,
    "n_routed_experts": 8,
    "num_nextn_predict_layers": 1,
}

GENERATES = "def test_generates(server):\n    checks.generates(server)\n"
# For the tiny MoE on real SGLang.
SAME_TOKENS = """
import json

def test_tokens(server):
    checks.greedy(server, json.loads((server.model_path / "greedy_reference.json").read_text()))
    checks.mtp(server)
    checks.generates(server)
"""
# Holds its server until the file `go` appears.
WAITS = """
def test_waits(server):
    Path(f"waiting-{server.url.rpartition(':')[2]}").touch()
    while not Path("go").exists():
        time.sleep(0.05)
"""
# The fake engine has nothing to patch, so its Python passes over the script that would.
SOLO_PYTHON = f"""#!/bin/sh
case $1 in */solo_rank/main.py) shift;; esac
exec {sys.executable} "$@"
"""


def slow(*values):
    """One case of a parametrized test, for the nightly run."""
    return pytest.param(*values, marks=pytest.mark.slow)


def wait_until(condition, timeout_s=30):
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still waiting after {timeout_s} s"
        time.sleep(0.05)
    return value


def waiting_line(process):
    """The line in which a running command says what it waits for."""
    return next(line for line in process.stderr if "waiting" in line)


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def descendants(process):
    return psutil.Process(process.pid).children(recursive=True)


def write_model(folder, **config):
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(CONFIG | config))
    for name in ("tokenizer.json", "model.safetensors"):
        (folder / name).write_text("{}")
    return folder


def cache_model(cache, files):
    """The snapshot of a/b, as links into blobs/."""
    repository, commit = cache / "models--a--b", "c" * 40
    for part in ("blobs", "refs", f"snapshots/{commit}"):
        (repository / part).mkdir(parents=True)
    (repository / "refs/main").write_text(commit)
    for number, (name, text) in enumerate(files.items()):
        (repository / f"blobs/{number}").write_text(text)
        (repository / "snapshots" / commit / name).symlink_to(f"../../blobs/{number}")
    return repository / "snapshots" / commit


class Project:
    def __init__(self, root):
        self.root, self.out, self.bin = root, root / "out", BIN
        self.model, self.runners = "TINY_MOE", ["cpu"]
        foreign = (
            "PYTEST_",
            "CUDA_",
            "MOE_HARNESS_RUNNER",
            "MOE_HARNESS_ENGINE",
            "PYTHONDONTWRITE",
        )
        self.env = {k: v for k, v in os.environ.items() if not k.startswith(foreign)}
        # Both are slow to load. test_installed.py runs with the plugins that a user has.
        self.env["PYTEST_ADDOPTS"] = "-p no:hypothesispytest -p no:anyio"
        self.env["MOE_HARNESS_LEASE_DIR"] = str(root / "leases")
        # Projects share no lease folder, so tests that run side by side need their own ports.
        first = 21000 + 2750 * (int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:]) % 4)
        self.env["MOE_HARNESS_PORTS"] = f"{first}-{first + 2750}"
        self.prefix, self._started = [], []

    def use_fakes(self, gpus):
        write_model(self.root / "model")
        self.model, self.runners = '"./model"', ["8-gpu-h200"]
        self.env |= {
            "PYTHONPATH": f"{FAKES / 'engine'}:{FAKES / 'nvml'}",
            "FAKE_STATE": str(self.root),
            "FAKE_GPUS": str(gpus),
            "MOE_HARNESS_CACHE": str(self.root / "cache"),
            "HF_HOME": str(self.root / "hf"),
            "HF_HUB_OFFLINE": "1",
        }

    def use_fake_solo_rank(self):
        python = self.write("tools/solo-python", SOLO_PYTHON)
        python.chmod(0o755)
        self.env |= {"FAKE_FREE_GIB": "139.13", "MOE_HARNESS_ENGINE_PYTHON": str(python)}

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def register(self, variants="Variant()", body=GENERATES, name="test_a", **settings):
        model = settings.pop("model", f"Model({self.model})")
        settings = {"runners": self.runners, "suite": "nightly"} | settings
        header = (
            "import time\nfrom pathlib import Path\nimport pytest\nfrom harness import *\n"
            f"pytestmark = register({model}, variants=[{variants}], **{settings!r})\n"
        )
        return self.write(f"registered/{name}.py", header + textwrap.dedent(body))

    def start(self, *args, program="moe-harness", **env):
        process = subprocess.Popen(
            [*self.prefix, self.bin / program, *map(str, args)],
            cwd=self.root,
            env=self.env | env,
            text=True,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            process_group=0,
        )
        self._started.append(process)
        return process

    def finish(self, process, code=0, timeout_s=1200):
        stdout, stderr = process.communicate(timeout=timeout_s)
        assert process.returncode == code, stdout + stderr
        return subprocess.CompletedProcess(process.args, code, stdout, stderr)

    def run(self, *args, code=0, **options):
        return self.finish(self.start(*args, **options), code)

    def refusal(self, *args, code=2, **env):
        """The one line with which the command turns down bad input."""
        result = self.run(*args, code=code, **env)
        (line,) = filter(None, (result.stdout + result.stderr).splitlines())
        return line

    def wait_for_servers(self, count, *processes, timeout_s=30):
        def are_up():
            for process in processes:
                assert process.poll() is None, process.communicate()
            return len(list(self.root.glob("waiting-*"))) >= count

        wait_until(are_up, timeout_s)

    def results(self):
        run = json.loads((self.out / "results.json").read_text())
        return {result["id"].rpartition("::")[2]: result for result in run["results"]}

    def outcomes(self):
        return {name: result["outcome"] for name, result in self.results().items()}

    def junit(self):
        (suite,) = JUnitXml.fromfile(str(self.out / "junit.xml"))
        return suite

    def attempts(self):
        return [json.loads(path.read_text()) for path in sorted(self.out.rglob("attempt.json"))]

    def starts(self):
        """What the fake engine noted each time that it started."""
        file = self.root / "starts"
        return list(map(json.loads, file.read_text().splitlines())) if file.exists() else []

    def held_leases(self):
        held = []
        for path in (self.root / "leases").glob("*.lock"):
            if lock := try_lock(path):
                lock.release()
            else:
                held.append(path.name)
        return held

    def close(self):
        for process in self._started:
            with process:
                process.kill()
