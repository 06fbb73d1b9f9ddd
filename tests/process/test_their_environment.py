"""SGLang's files run as in SGLang's CI, and every result names the engine that it tested."""

import json
import subprocess
import uuid
from pathlib import Path

import pytest

from sglang_files import write_theirs
from support import FAKES

GUARDED = """
import os, unittest

def is_in_ci():
    return os.getenv("SGLANG_IS_IN_CI", "false").lower() in ("true", "1")

class Test(unittest.TestCase):
    def test_score(self):
        if is_in_ci():
            self.assertGreater(0.2, 0.9)
"""
SAVES_ENV = "import json, os\njson.dump(dict(os.environ), open('../env.json', 'w'))"
LEAKS = """
import mmap, os, subprocess
fd = os.open({file!r}, os.O_RDWR | os.O_CREAT)
os.ftruncate(fd, 1)
kept = mmap.mmap(fd, 0)
subprocess.run(["sleep", "2.5"])
"""


@pytest.mark.parametrize(("given", "code"), [(None, 1), ("", 1), ("false", 0)])
def test_an_assertion_behind_is_in_ci_runs_unless_the_user_says_otherwise(project, given, code):
    file = write_theirs(project.root, "test_a.py", body=GUARDED, main="unittest.main()")
    env = {} if given is None else {"SGLANG_IS_IN_CI": given}
    result = project.run("run", file, "--hw=cpu", "--runner=cpu", code=code, **env)
    assert ("0.2 not greater than 0.9" in result.stdout) == bool(code)


def test_a_file_on_an_h200_gets_their_variables_and_no_flight_recorder_pipe(box):
    box.write("runners/8-gpu-h200.toml", "[env]\nNCCL_NVLS_ENABLE = '1'")
    call = 'register_cuda_ci(5, stage="base-a", runner_config="8-gpu-h200")'
    box.run("run", write_theirs(box.root, "test_a.py", call, SAVES_ENV))
    env = json.loads((box.root / "env.json").read_text())

    wanted = {"IS_H200": "1", "SGLANG_ENABLE_ASYNC_ASSERT": "false", "NCCL_NVLS_ENABLE": "1"}
    assert {name: env[name] for name in wanted} == wanted
    assert Path(env["SGLANG_CUDA_COREDUMP_DIR"]).is_relative_to(box.out)
    assert "TORCH_NCCL_DUMP_ON_TIMEOUT" in env
    assert "TORCH_NCCL_DEBUG_INFO_PIPE_FILE" not in env


def test_the_shared_memory_that_a_file_leaves_is_removed(project):
    leak = Path(f"/dev/shm/cuda.shm.{uuid.uuid4().hex}")
    file = write_theirs(project.root, "test_a.py", main=LEAKS.format(file=str(leak)))
    try:
        project.run("run", file, "--hw=cpu", "--runner=cpu")
        assert not leak.exists()
    finally:
        leak.unlink(missing_ok=True)


def test_each_result_names_the_engine_that_was_imported(box):
    theirs = write_theirs(box.root, "test_a.py", 'register_cuda_ci(5, "s")')
    box.write("python/sglang/__init__.py", "")
    git = ["git", "-C", box.root, "-c", "user.name=a", "-c", "user.email=a@localhost"]
    for args in (["init", "-q"], ["add", "python"], ["commit", "-qm", "Start"]):
        subprocess.run([*git, *args], check=True)
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()

    assert "did not test this checkout's SGLang" in box.run("run", theirs).stdout
    assert box.results()[theirs]["engine"]["folder"] == str(FAKES / "engine/sglang")

    path = f"{box.root / 'python'}:{box.env['PYTHONPATH']}"
    output = box.run("run", theirs, PYTHONPATH=path).stdout
    assert "did not test" not in output
    assert f"from {box.root}/python/sglang at {commit[:10]}" in output
    assert f'name="engine_commit" value="{commit}"' in (box.out / "junit.xml").read_text()

    box.run("run", box.register())
    engine = box.results()["test_generates[TP1]"]["engine"]
    assert (engine["folder"], engine["version"]) == (str(FAKES / "engine/sglang"), "1.0.1")
