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
