"""What `ep` does around its ranks, which here die at once, on a broken torch."""

import json
import shutil

import pytest

from harness.core.ownership import MARKER_FILE

RULE = """
    [[rule]]
    id = "bad-for-deepep"
    severity = "error"
    when = ["env.NCCL_SOCKET_IFNAME == lo"]
    affects = ["deepep", "real", "multi-rank"]
    explains = ["import-error"]
    message = "DeepEP fails here"
    remedy = "Go elsewhere."
    source = "this test"
"""


@pytest.fixture
def box(box):
    for package in ("torch", "deep_ep"):
        box.write(f"packages/{package}/__init__.py", "import absent_library")
    box.env["PYTHONPATH"] += f":{box.root / 'packages'}"
    return box


def check(box, *args):
    return json.loads(box.run("ep", "check", "--ranks=2", "--json", *args, code=1).stdout)


def test_a_bad_host_stops_the_back_ends_that_it_affects(box):
    box.write("doctor/own.toml", RULE)
    refusal = box.run("ep", "check", "--ranks=2", "--backend=deepep", code=3).stderr
    assert "bad host: bad-for-deepep" in refusal
    (folder,) = (box.out / "ep/check").iterdir()
    assert {path.name for path in folder.iterdir()} == {MARKER_FILE, "host.json", "usage.json"}

    forced = check(box, "--backend=deepep", "--ignore-host")
    assert forced["host_warnings"] == ["bad-for-deepep: DeepEP fails here"]
    assert "the host may be why (established): bad-for-deepep" in forced["diagnosis"]["notes"][-1]
    assert forced["command"].endswith(" --ignore-host")

    box.write("used_gib", "30")  # a neighbour, which a check does not mind
    assert check(box, "--backend=torch")["host_warnings"] == []


def test_its_evidence_is_pruned_as_soon_as_it_has_ended(box):
    evidence = box.root / check(box, "--backend=torch")["evidence"]
    uploaded = shutil.copytree(evidence, box.out / "uploaded/attempt-1")
    (uploaded / MARKER_FILE).unlink()
    box.run("prune", "--max-gib=1e-9")
    assert list(box.out.iterdir()) == []
