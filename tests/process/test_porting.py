"""Moving one of SGLang's files to `register`, within SGLang's checkout."""

import json

import pytest

from sglang_files import write_theirs
from support import REPO


@pytest.mark.parametrize("has_theirs", [True, False])
def test_audit_keeps_our_files_out_of_the_folder_of_run_suite(box, has_theirs):
    box.env["PYTHONPATH"] += f":{REPO}"  # this checkout, whichever is installed
    theirs = write_theirs(box.root, "test_theirs.py", 'register_cuda_ci(5, "nightly")')
    box.write("test/run_suite.py", "")
    box.write("test/pytest.ini", "[pytest]")
    ported = box.register(name="test_ported")
    misplaced = ported.rename(box.root / "test/registered/test_ported.py")

    named = [] if has_theirs else [misplaced]
    findings = json.loads(box.run("audit", "--json", *named, code=1).stdout)["findings"]
    (error,) = (finding for finding in findings if finding["severity"] == "error")
    assert (error["id"], error["subject"]) == ("misplaced", "test/registered/test_ported.py")
    assert error["message"].endswith("move it to registered/test_ported.py")

    misplaced.rename(ported)
    assert "misplaced" not in box.run("audit").stdout
    listed = json.loads(box.run("list", "--suite=nightly", "--json").stdout)["tests"]
    assert [test["file"] for test in listed] == ["registered/test_ported.py", theirs]


def test_a_mistaken_suite_is_answered_with_the_suites_of_both_kinds(box):
    write_theirs(box.root, "test_theirs.py", 'register_cuda_ci(5, "stage-b-large")')
    box.register(name="test_ported")

    assert "did you mean stage-b-large?" in box.refusal("run", "--suite=stage-b-larg", code=5)
    assert "for --hw cuda" in box.refusal("run", "--suite=stage-b-large", "--hw=amd", code=5)
    assert "1 passed" in box.run("run", "--suite=nightly").stdout
