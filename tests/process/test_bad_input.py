"""Bad input gets one line that names the cause, and starts nothing."""

import pytest


@pytest.mark.parametrize(
    ("variants", "args", "cause"),
    [
        ("Variant(), Variant(tp=3)", [], "[TP3]: ./model: 8 attention heads are not divisible"),
        ("Variant(), Variant(tp=16)", ["-n2"], "needs 16 GPUs, and 8-gpu-h200 has 8"),
        ("Variant(), Variant()", [], "registered/test_a.py:5: two variants are named TP1"),
        ("Variant(tpp=2)", ["-n2"], "registered/test_a.py:5: TypeError: "),
        ("Variant(", [], "registered/test_a.py: SyntaxError: "),
        ("Variant(args=['--tp=2'])", [], "--tp cannot be given as a flag: use Variant(tp=)"),
        ("Variant(args={'8-gpu-h2000': []})", [], "did you mean 8-gpu-h200?"),
        ("Variant()", ["--runner=b200"], "no runner profile is named b200; choose from"),
        ("Variant()", ["registered/test_a.py[TP9]"], "no variant is named TP9"),
        ("Variant()", ["nowhere"], "not found: nowhere"),
        ("Variant()", ["--engine-python=/bin/true"], "does not run as Python 3"),
        ("Variant()", ["--mem-fraction-static=85"], "between 0 and 1"),
        ("Variant()", ["--start-timeout=-1"], "must be a positive number"),
        ("Variant()", ["--frobnicate"], "unrecognized arguments: --frobnicate"),
        ("Variant()", ["--out=model/config.json"], "cannot write to"),
        ("Variant()", ["--server-url=x", "--rehearse"], "--rehearse cannot apply"),
        ("Variant()", ["--server-url=x", "--free-gib=9"], "--free-gib cannot apply"),
        ("Variant()", ["--server-url="], "must be a name"),
        ("Variant(), Variant(tp=2)", ["--keep-server"], "keeps one server, and 2 are selected"),
    ],
)
def test_refusals(box, variants, args, cause):
    box.register(variants)
    assert cause in box.refusal("run", *args)
    assert box.starts() == []


@pytest.mark.parametrize(
    ("gpus", "cause"), [("4", "this machine shows 4"), ("broken", "version mismatch")]
)
def test_a_machine_that_is_not_its_profile_is_at_fault(box, gpus, cause):
    box.register("Variant(tp=8)")
    assert cause in box.refusal("run", "--runner=8-gpu-h200", code=3, FAKE_GPUS=gpus)


def test_two_files_of_one_name_get_advice(box):
    box.register(name="h200/test_a"), box.register(name="b200/test_a")
    assert "another test file has this name" in box.refusal("list")


def test_an_ascii_terminal_gets_escapes_and_no_traceback(project):
    log = project.write("log", "KeyError: 'Zoë'")
    result = project.run("diagnose", log, code=1, PYTHONIOENCODING="ascii")
    assert r"Zo\xeb" in result.stdout


def test_an_empty_folder_gets_a_hint(project):
    assert "try --suite smoke" in project.refusal("run")


def test_commands_find_the_project_from_a_folder_within_it(box):
    box.register()
    box.write("pytest.ini", "")
    box.write("runners/mine.toml", 'gpus = 8\ngpu_name = "NVIDIA B200"')
    box.run("run", "--runner=8-gpu-h200")
    box.root /= "registered"
    box.run("plan", "--model=zai-org/GLM-5.1-FP8", "--runner=mine", "--", "--tp=8")
    assert "model-path" in box.run("repro", "--dry-run", "../out/registered/test_a/TP1").stdout
    assert "nope.json" in box.refusal("run", "--plan=nope.json", "--auto-partition-id=0")
    assert not (box.out / "junit.xml").exists()


def test_a_project_within_another_is_told_to_mark_its_root(box):
    box.write("pyproject.toml", "")
    box.root /= "inner"
    box.register()
    assert "put an empty pytest.ini here" in box.refusal("list")
