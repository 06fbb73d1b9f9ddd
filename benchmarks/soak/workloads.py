"""The projects that the soak runs. Their tests keep a journal, which the results are held to."""

import json
from dataclasses import dataclass
from pathlib import Path

from harness.runtime.host.local import GRACE_S

FAKES = Path(__file__).resolve().parents[2] / "tests/fakes"

_CONFTEST = """
import json, os, time
import psutil, pytest

def listener(url):
    port = int(url.rpartition(":")[2])
    sockets = (s for s in psutil.net_connections("tcp") if s.status == psutil.CONN_LISTEN)
    return next((s.pid for s in sockets if s.laddr.port == port), None)

def note(event, test, server=None):
    with open(os.environ["SOAK_JOURNAL"], "a") as journal:
        journal.write(json.dumps([event, test, time.monotonic(), server]) + "\\n")

@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call(pyfuncitem):
    server = pyfuncitem.funcargs.get("server")
    note("began", pyfuncitem.nodeid, server and listener(server.url))
    result = yield
    note("succeeded", pyfuncitem.nodeid)
    return result

@pytest.hookimpl(wrapper=True)
def pytest_runtest_logreport(report):
    yield
    if report.when == "call":
        note("reported" if "PYTEST_XDIST_WORKER" not in os.environ else "sent", report.nodeid)
"""
_SERVER_TESTS = """
import time
import pytest
from harness import *

pytestmark = register({model}, variants={variants}, runners=[{runner!r}], suite="soak")

@pytest.mark.parametrize("round", range(3))
def test_generates(server, round):
    time.sleep({idle_s} if round == 1 else 0.2)
    checks.generates(server, tokens=4)
"""
_KERNEL_TESTS = """
import pytest
from harness import register_kernels

pytestmark = register_kernels(runners=["cpu"], suite="soak")

@pytest.mark.parametrize("mode", ["bf16", "all-reduce"])
def test_conforms(ep, mode):
    ep.check(ranks=[2], modes=[mode], tokens=16)
"""


@dataclass(frozen=True)
class Workload:
    runner: str
    tests: int
    memory_cap_gib: float
    exit_s: float = 0  # the time that its server may take to obey SIGTERM
    source: str = _SERVER_TESTS
    model: str = "Model(TINY_MOE)"
    variants: str = "[Variant(tp=2)]"

    def write(self, project: Path, idle_s: float) -> dict[str, str]:
        """Returns the variables that it needs."""
        (project / "registered").mkdir()
        (project / "registered/test_soak.py").write_text(
            self.source.format(**vars(self), idle_s=idle_s)
        )
        (project / "conftest.py").write_text(_CONFTEST)
        (project / "pytest.ini").touch()
        if self.runner == "cpu":
            return {}
        (project / "model").mkdir()
        (project / "model/config.json").write_text(json.dumps({"num_attention_heads": 8}))
        for name in ("tokenizer.json", "model.safetensors"):
            (project / "model" / name).write_text("{}")
        return {"PYTHONPATH": f"{FAKES / 'engine'}:{FAKES / 'nvml'}", "FAKE_GPUS": "8"}


WORKLOADS = {
    # Five to eleven processes a server. Under xdist, TP8 has to queue for the others' GPUs.
    "stand-in": Workload(
        "8-gpu-h200",
        tests=9,
        memory_cap_gib=2,
        model="Model('./model', args=['--with-ranks'])",
        variants="[Variant(tp=2), Variant(tp=8), Variant(tp=4)]",
    ),
    "gloo": Workload("cpu", tests=2, memory_cap_gib=4, source=_KERNEL_TESTS),
    "sglang": Workload("cpu", tests=3, memory_cap_gib=8, exit_s=GRACE_S),
}
