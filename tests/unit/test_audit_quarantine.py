"""Which of `audit`'s findings the quarantine excuses."""

import json

import pytest

from forecasts import GLM, RUNNERS
from harness import Disaggregated, Model, Variant
from harness.core.registration import Launch, Registration
from harness.suites.audit.rules import apply_rules
from harness.suites.audit.suite import survey
from sglang_files import add_library, write_launching

ENTRY = """format = 2
[[quarantine]]
test = "a.py[TP2]"
runners = ["8-gpu-h200"]
category = "gpu-oom"
reason = "being mended"
link = "https://example.com/1"
expires = 2999-01-01
"""
TOO_FEW_GPUS = Variant(tp=2)
TWO_SERVERS = f"""
class TestIt(unittest.TestCase):
    def test_it(self):
        for ranks in ("2", "4"):
            popen_launch_server("{GLM}", other_args=["--tp", ranks])
"""


def memory_findings(root, entry, variant=TOO_FEW_GPUS):
    (root / "a.py").touch()
    (root / "quarantine.toml").write_text(entry)
    launch = Launch("a.py", Registration(Model(GLM), [variant], ["8-gpu-h200"], "s"), variant)
    findings = apply_rules(survey([launch], root, RUNNERS, None))
    return [finding for finding in findings if finding.runner]


@pytest.mark.parametrize(
    ("old", "new", "severity", "last_line"),
    [
        ("", "", "quarantined", "quarantined until 2999-01-01: being mended"),
        ("[TP2]", "", "quarantined", "being mended"),
        ("reason", 'fingerprint = "abc"\nreason', "quarantined", "being mended"),
        ("2999", "2020", "error", "quarantine expired on 2020-01-01"),
        ("gpu-oom", "stall", "error", "is for stall, and this would be gpu-oom"),
        ('category = "gpu-oom"', 'fingerprint = "abc"', "error", 'it: category = "gpu-oom"'),
    ],
)
def test_an_entry_excuses_its_category_while_it_holds(tmp_path, old, new, severity, last_line):
    (finding,) = memory_findings(tmp_path, ENTRY.replace(old, new))
    assert (finding.id, finding.severity) == ("oom", severity)
    assert last_line in finding.message.splitlines()[-1]


@pytest.mark.parametrize(
    ("old", "new"), [("h200", "b200"), ("[TP2]", "[TP4]"), ("[TP2]", "::test_one[TP2]")]
)
def test_an_entry_for_something_else_changes_nothing(tmp_path, old, new):
    assert memory_findings(tmp_path, ENTRY.replace(old, new)) == memory_findings(tmp_path, "")


@pytest.mark.parametrize(
    ("variant", "category", "expected"),
    [
        (Variant(tp=8, dp=8, mem_fraction=0.7), "gpu-oom", ("pool-too-small", "error")),
        (
            Variant(tp=8, dp=8, mem_fraction=0.7),
            "kv-pool-too-small",
            ("pool-too-small", "quarantined"),
        ),
        (Variant(tp=8, mem_fraction=0.93), "gpu-oom", ("tight", "quarantined")),
        (Variant(tp=16), "bad-config", ("impossible", "error")),
    ],
)
def test_only_a_prediction_of_memory_is_excused(tmp_path, variant, category, expected):
    entry = ENTRY.replace("[TP2]", "").replace("gpu-oom", category)
    (finding,) = memory_findings(tmp_path, entry, variant)
    assert (finding.id, finding.severity) == expected


@pytest.mark.parametrize(("id", "severity"), [("[PD]", "quarantined"), ("[PD.decode]", "error")])
def test_roles_are_excused_by_their_launchs_id_as_in_a_run(tmp_path, id, severity):
    pair = Disaggregated(prefill=TOO_FEW_GPUS, decode=TOO_FEW_GPUS, name="PD")
    findings = memory_findings(tmp_path, ENTRY.replace("[TP2]", id), pair)
    assert [(each.id, each.severity) for each in findings] == [("oom", severity)] * 2


@pytest.mark.parametrize("selector", ["", "[TestIt.test_it]", "[TestIt.test_it+2]"])
def test_a_strict_audit_passes_once_their_part_is_quarantined(command, tmp_path, selector):
    add_library(tmp_path)
    file = write_launching(tmp_path, TWO_SERVERS)
    assert "2 error(s)" in command("audit", code=1)

    (tmp_path / "quarantine.toml").write_text(ENTRY.replace("a.py[TP2]", file + selector))
    report = command("audit", "--strict")
    assert "the quarantine excuses 2 finding(s)\n0 error(s) and 0 warning(s)" in report
    findings = json.loads(command("audit", "--json"))["findings"]
    assert [(each["id"], each["severity"]) for each in findings] == [("oom", "quarantined")] * 2
