import shutil

import pytest

from support import REPO


@pytest.mark.parametrize(
    ("args", "answer"),
    [
        (["run", "--dry-run", "--runner=8-gpu-h200"], "[EP] starts no server"),
        (["prefetch"], "need no model"),
        (["audit"], "no model to audit"),
    ],
)
def test_commands_about_models_accept_a_suite_of_kernel_tests(project, args, answer):
    shutil.copytree(REPO / "registered/kernels", project.root / "registered/kernels")
    done = project.run(*args, "--suite=nightly-kernels")
    assert answer in done.stdout + done.stderr
