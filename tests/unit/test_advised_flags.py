"""A flag that the harness advises may be typed into SGLang's own command."""

import pytest

from harness.diagnose.advice import FLAG
from harness.engines.installation import NEWEST
from harness.engines.spelling import Spelling
from support import REPO


@pytest.mark.parametrize("package", ["diagnose", "results", "runtime/doctor", "suites/audit"])
def test_no_advice_names_a_flag_that_the_newest_release_has_dropped(tmp_path, package):
    dropped = set(Spelling.load(tmp_path, NEWEST).rules)
    folder = REPO / "harness" / package
    files = [*folder.rglob("*.py"), *folder.rglob("*.toml")]
    assert dropped
    assert files
    named = {(file.name, flag) for file in files for flag in FLAG.findall(file.read_text())}
    assert {(file, flag) for file, flag in named if flag in dropped} == set()
