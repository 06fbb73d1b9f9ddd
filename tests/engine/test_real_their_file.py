import fcntl
import json

import pytest

from harness.runtime.provision.python import cpu_engine_python
from harness.runtime.provision.tiny_moe import tiny_moe_folder
from support import descendants, wait_until

pytestmark = [pytest.mark.engine, pytest.mark.slow]

FILE = """
    import unittest

    from sglang.test.ci.ci_register import register_cpu_ci

    register_cpu_ci(est_time=5, stage="base-a", runner_config="cpu")

    class TestIt(unittest.TestCase):
        def test_it(self):
            self.assertEqual(register_cpu_ci.__module__, "sglang.test.ci.ci_register")

    if __name__ == "__main__":
        unittest.main()
"""


def test_a_file_that_imports_sglang_gets_the_cpu_engine(project):
    project.write("test/registered/test_it.py", FILE)
    output = project.run("run", "--hw", "cpu", "--suite", "base-a-test-cpu").stdout
    assert "Ran 1 test" in output
    assert "Test Summary: 1/1 passed" in output


HEAD = """
import os, sys, time, unittest

import requests

from sglang.srt.utils import kill_process_tree
from sglang.test import simple_eval_mixed_prefix_gsm8k as gsm8k
from sglang.test.accuracy_test_runner import AccuracyTestParams
from sglang.test.ci.ci_register import register_cpu_ci
from sglang.test.run_combined_tests import run_combined_tests
from sglang.test.test_utils import CustomTestCase, ModelLaunchSettings, popen_launch_server

register_cpu_ci(est_time=300, stage="nightly", runner_config="cpu")

MODEL, URL = {model!r}, {url!r}
ARGS = ["--dtype=float32", "--max-total-tokens=4096", "--attention-backend=torch_native"]
"""
THREE_VARIANTS = """
gsm8k.download_and_cache_file = lambda url: "../questions.jsonl"

class TestTiny(unittest.TestCase):
    def test_variants(self):
        variants = [
            ModelLaunchSettings(MODEL, 1, ARGS, variant="TP1"),
            ModelLaunchSettings(MODEL, 2, ARGS, variant="TP2"),
            ModelLaunchSettings(MODEL, 1, [*ARGS, "--disable-radix-cache"], variant="no-cache"),
        ]
        accuracy = AccuracyTestParams("gsm8k", 0, 4, max_tokens=64, api="completion", num_shots=1)
        run_combined_tests(variants, base_url=URL, accuracy_params=accuracy)
"""
TWO_CLASSES = """
class Base:
    @classmethod
    def setUpClass(cls):
        cls.process = popen_launch_server(MODEL, URL, 600, other_args=[*ARGS, "--tp", cls.tp])

    @classmethod
    def tearDownClass(cls):
        kill_process_tree(cls.process.pid)

    def test_generates(self):
        body = {"text": "Hi", "sampling_params": {"max_new_tokens": 200, "ignore_eos": True}}
        reply = requests.post(f"{URL}/generate", json=body).json()
        self.assertEqual(reply["meta_info"]["completion_tokens"], 200)

class TP1(Base, CustomTestCase):
    tp = 1

class TP2(Base, CustomTestCase):
    tp = 2
"""
SAME_SERVER_TWICE = """
class TestTwice(CustomTestCase):
    def test_twice(self):
        for _ in range(2):
            process = popen_launch_server(MODEL, URL, 600, other_args=ARGS)
            try:
                self.assertEqual(self.cached_tokens(), 0)
                self.assertGreater(self.cached_tokens(), 0)
            finally:
                kill_process_tree(process.pid)

    def cached_tokens(self):
        body = {"input_ids": list(range(10, 200)), "sampling_params": {"max_new_tokens": 1}}
        return requests.post(f"{URL}/generate", json=body).json()["meta_info"]["cached_tokens"]
"""


@pytest.mark.parametrize(
    ("body", "names"),
    [(THREE_VARIANTS, ["TP1", "TP2", "no-cache"]), (TWO_CLASSES, ["TP1", "TP2"])],
    ids=["three variants", "two classes"],
)
def test_launches_through_sglangs_own_helpers(project, body, names):
    file = write_file(project, body)
    ids = [f"{file}[{name}]" for name in names]

    project.run("partition", "--runner=cpu", "--size=2", "--out=plan.json")
    plan = json.loads((project.root / "plan.json").read_text())
    for shard, partition in enumerate(plan["partitions"]):
        args = "--plan=plan.json", f"--auto-partition-id={shard}", f"--out=out/{shard}"
        harness = project.start("run", *args)
        has_tp2 = ids[1] in partition["tests"]
        if has_tp2:
            kill_a_rank_in_service(project, harness)
        project.finish(harness, code=int(has_tp2))
    project.run("merge", "out/0", "out/1", "--out=out", code=1)
    assert sorted(attempt["launch"] for attempt in project.attempts()) == ids
    assert project.outcomes() == dict.fromkeys(ids, "passed") | {ids[1]: "failed"}
    diagnosis = project.results()[ids[1]]["diagnosis"]
    assert (diagnosis["category"], diagnosis["rank"]) == ("rank-died", 1)

    project.run("run", "--failed=out")
    assert sorted(attempt["launch"] for attempt in project.attempts()) == sorted([*ids, ids[1]])
    assert project.outcomes() == dict.fromkeys(ids, "passed")

    project.run("run", ids[0], "--runner=cpu")
    assert project.outcomes() == {ids[0]: "passed"}
    assert ("accuracy" in project.results()[ids[0]]["metrics"]) == (body is THREE_VARIANTS)


def test_a_server_that_is_started_twice_in_a_row_runs_once_and_forgets_its_cache(project):
    project.run("run", write_file(project, SAME_SERVER_TWICE), "--runner=cpu")
    assert list(project.outcomes().values()) == ["passed"]
    assert [attempt["state"] for attempt in project.attempts()] == ["stopped"]


def write_file(project, body):
    project.run("prefetch", "--suite=smoke", "--runner=cpu")
    port = project.env["MOE_HARNESS_PORTS"].partition("-")[2]
    head = HEAD.format(
        model=str(tiny_moe_folder(cpu_engine_python())), url=f"http://127.0.0.1:{port}"
    )
    file = "test/registered/test_it.py"
    project.write(file, f'{head}{body}\nif __name__ == "__main__":\n    unittest.main()\n')
    question = json.dumps({"question": "1 + 1?", "answer": "#### 2"})
    project.write("questions.jsonl", f"{question}\n" * 5)
    project.env |= {"SGLANG_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
    return file


def kill_a_rank_in_service(project, harness):
    def is_serving():
        assert harness.poll() is None, harness.communicate()
        return any(a["variant"] == "TP2" and a["state"] == "serving" for a in project.attempts())

    # Nobody reads its output until it has ended.
    for pipe in (harness.stdout, harness.stderr):
        fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 1 << 20)
    wait_until(is_serving, 1200)
    next(p for p in descendants(harness) if "TP1" in "".join(p.cmdline()[:1])).kill()
