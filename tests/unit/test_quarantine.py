import pytest

from harness.core.errors import InputError
from harness.core.ids import covers
from harness.core.quarantine import Quarantine
from harness.core.records import Diagnosis

ENTRY = """[[quarantine]]
test = "f.py[A]"
runners = ["cpu"]
reason = "known"
link = "https://example.com/1"
expires = 2999-01-01
category = "gpu-oom"
"""


@pytest.mark.parametrize(
    ("selector", "is_covered"),
    [
        *((s, True) for s in ("f.py", "f.py[TP8]", "f.py::test_a", "f.py::test_a[TP8]")),
        *((s, False) for s in ("f", "g.py[TP8]", "f.py[TP]", "f.py[TP8+DP8]", "f.py::test")),
    ],
)
def test_an_entry_names_a_file_a_launch_or_a_test(selector, is_covered):
    assert covers(selector, "f.py::test_a[TP8]", "f.py[TP8]") is is_covered


def test_an_entry_holds_on_its_runners_and_for_its_cause_alone(tmp_path):
    other = ENTRY.replace('category = "gpu-oom"', 'fingerprint = "abc"')
    (tmp_path / "quarantine.toml").write_text(f"format = 2\n{ENTRY}{other}")

    def excuses(runner="cpu", variant="A", category="gpu-oom", fingerprint="f"):
        failure = Diagnosis(category=category, fingerprint=fingerprint)
        test, launch = f"f.py::t[{variant}]", f"f.py[{variant}]"
        return bool(Quarantine.of_project(tmp_path).rule_on(test, runner, launch, failure).excuse)

    assert excuses()
    assert excuses(category="stall", fingerprint="abc")
    assert not excuses(category="stall")
    assert not excuses(runner="8-gpu-b200")
    assert not excuses(variant="A-fp8")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("expires = 2999-01-01", "", "missing required field `expires`"),
        ("2999-01-01", '"soon"', "expires"),
        ('"known"', '" "', "`reason` is empty"),
        ("https://example.com/1", "javascript:x", "web address"),
        ("reason", "reasons", "reasons"),
        ("gpu-oom", "gpu_oom", "did you mean gpu-oom"),
        ('category = "gpu-oom"', 'fingerprint = ""', "no fingerprint"),
        ('category = "gpu-oom"', "", "needs a `category` or `fingerprint`"),
    ],
)
def test_a_faulty_entry_is_refused(tmp_path, old, new, message):
    (tmp_path / "quarantine.toml").write_text("format = 2\n" + ENTRY.replace(old, new))
    with pytest.raises(InputError, match=f"quarantine.toml: .*{message}"):
        Quarantine.of_project(tmp_path)
