import subprocess

import pytest

SMALL_DISK = 'mkdir disk && mount -t tmpfs -o size=40m small disk && "$@" --out=disk/out'
FILLS = """
def test_before(server):
    pass

def test_fills_the_disk(server):
    with pytest.raises(OSError, match="No space"):
        Path("disk/filler").write_bytes(bytes(50 << 20))

def test_after(server):
    assert 0
"""


def test_results_that_finish_on_a_full_disk_are_kept(box):
    script = f"{SMALL_DISK}; code=$?; cp -r disk/out out; exit $code"
    box.prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"]
    if subprocess.run(["sh", "-c", "unshare -rm true"], capture_output=True).returncode:
        pytest.skip("needs unshare, and the right to make namespaces")
    box.register("Variant(name='a'), Variant(name='b')", FILLS)
    # The host check or a failed write stops the next launch, as the last save left a page or none.
    assert "No space left" in box.run("run", code=3).stdout

    assert list(box.outcomes().values()) == ["passed", "passed", "failed", *["error"] * 3]
    assert (box.junit().failures, box.junit().errors) == (1, 3)
    assert box.results()["test_after[b]"]["diagnosis"]["category"] == "disk-full"
