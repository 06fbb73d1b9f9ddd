"""Accuracy and parity against real SGLang. The smoke suite has speed and MTP."""

import json
import shutil
import struct

import pytest

pytestmark = [pytest.mark.engine, pytest.mark.slow]

TESTS = """
    def test_parity(server):
        checks.parity(server)

    def test_listens_on_loopback_alone(server):
        import psutil
        family = psutil.Process().children(recursive=True)
        sockets = [each for process in family for each in process.net_connections("tcp")]
        assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} == {"127.0.0.1"}

    @pytest.mark.parametrize("api", ["chat", "completion"])
    def test_accuracy(server, api):
        checks.gsm8k(server, reference=0.967, data="sums.jsonl", api=api, max_tokens=8)
"""


def swap_experts(weights):
    """Experts 0 and 1 of one layer change names, in the file's header."""
    data = weights.read_bytes()
    end = 8 + struct.unpack("<Q", data[:8])[0]
    zero, one = b"layers.1.mlp.experts.0.", b"layers.1.mlp.experts.1."
    assert zero in data[:end]
    header = one.join(part.replace(one, zero) for part in data[:end].split(zero))
    weights.write_bytes(header + data[end:])


def test_parity_catches_two_swapped_experts_and_gsm8k_a_model_that_cannot_add(project):
    sums = ({"question": f"{n} + 1000?", "answer": f"#### {n + 1000}"} for n in range(45))
    project.write("sums.jsonl", "".join(json.dumps(row) + "\n" for row in sums))
    project.register()
    tiny_moe = project.run("prefetch", "--runner=cpu").stdout.split()[-1]
    model = shutil.copytree(tiny_moe, project.root / "model")
    project.register("Variant(name='a'), Variant(name='b')", TESTS, model="Model('./model')")

    project.run("run", "--runner=cpu", "--variant=a", code=1)
    results = project.results()
    for name in ("test_parity[a]", "test_listens_on_loopback_alone[a]"):
        assert results.pop(name)["outcome"] == "passed"
    assert ["stopped early" in result["details"] for result in results.values()] == [True, True]
    assert len(list(project.out.rglob("gsm8k-wrong-*.json"))) == 2

    swap_experts(model / "model.safetensors")
    project.run("run", "--runner=cpu", "--variant=b", "-k", "parity", "--out=second")
    merged = project.run("merge", "out", "second", code=1).stdout
    assert "no parity with registered/test_a.py[a]: log-probabilities differ by" in merged
