"""The plugin loads in full only for a run that needs it, and then misses nothing."""

import pytest

LISTS_OUR_MODULES = """
    import os, sys
    from pathlib import Path

    def pytest_unconfigure():
        ours = [name for name in sys.modules if name.partition(".")[0] == "harness"]
        Path(f"modules-{os.getpid()}").write_text(" ".join(ours))
"""
TWO_TESTS = "def test_one(server): pass\ndef test_two(server): checks.generates(server)"


@pytest.mark.parametrize(("workers", "processes"), [(0, 1), (2, 3)])
def test_an_unrelated_run_loads_few_modules(project, workers, processes):
    project.register()
    project.write("tests/conftest.py", LISTS_OUR_MODULES)
    project.write("tests/test_other.py", "def test_other(): pass")
    project.run("tests", f"-n{workers}", program="pytest")

    loaded = [path.read_text().split() for path in project.root.glob("modules-*")]
    assert len(loaded) == processes
    assert max(map(len, loaded)) <= 11, loaded
    assert not project.out.exists()


@pytest.mark.parametrize("workers", [0, 1, 2])
def test_a_registered_file_that_only_collection_finds_is_run_and_recorded(box, workers):
    box.register("Variant(), Variant(tp=2)", TWO_TESTS).rename(box.root / "test_b.py")
    (box.root / "registered").rmdir()
    box.write("test_a.py", "def test_other(): pass")
    result = box.run(f"-n{workers}", program="pytest")

    assert list(box.outcomes().values()) == ["passed"] * 4
    assert (len(box.starts()), box.junit().tests) == (2, 4)
    assert "test_b.py[TP2]  loading weights" in result.stderr
    assert "4 passed on 8-gpu-h200" in result.stdout
    assert not list(box.out.glob(".run-*"))


def test_a_launch_id_outside_registered_selects_its_variant(box):
    box.register("Variant(), Variant(tp=2)").rename(box.root / "test_b.py")
    box.run("test_b.py[TP2]", program="pytest")
    assert box.outcomes() == {"test_generates[TP2]": "passed"}


def test_a_bad_registration_outside_registered_gets_one_line(box):
    box.register("Variant(tp=0)").rename(box.root / "test_b.py")
    assert "\ntest_b.py:5: " in box.run("test_b.py", program="pytest", code=2).stdout


def test_a_workers_refusal_reaches_a_controller_that_had_not_loaded(box):
    box.register(runners=["no-such"]).rename(box.root / "test_b.py")
    result = box.run("test_b.py", "-n1", program="pytest", code=4)
    assert "no runner profile is named no-such" in result.stderr


def test_ep_says_what_it_needs_in_a_run_with_no_registration(project):
    project.write("test_other.py", "def test_other(ep): pass")
    assert "`ep` needs" in project.run(program="pytest", code=1).stdout


def test_other_tests_keep_their_xdist_group(project):
    source = """
        import pathlib, pytest

        @pytest.mark.xdist_group("one")
        @pytest.mark.parametrize("n", range(4))
        def test_other(n, worker_id):
            pathlib.Path(f"ran-on-{worker_id}").touch()
    """
    project.write("test_other.py", source)
    project.run("-n2", "--dist=loadgroup", program="pytest")
    assert len(list(project.root.glob("ran-on-*"))) == 1
