import shutil

import pytest

from smoke_suite import assert_smoke_suite_passed
from support import REPO

pytestmark = [pytest.mark.engine, pytest.mark.slow]


def test_quickstart_passes_in_a_fresh_clone_and_two_workers_start_each_variant_once(project):
    clone = project.root / "clone"
    shutil.copytree(REPO, clone, ignore=shutil.ignore_patterns(".*", "out", "__pycache__"))
    project.run("-n", 2, f"--out={project.out}", program=clone / "scripts/quickstart")

    assert_smoke_suite_passed(project, ["TP2", "TP2+DP2", "TP2+DP2+MTP"])
