import os
import subprocess
import sys

import pytest

from harness.core.errors import InfrastructureError
from harness.runtime.provision.cache import build_once, is_built
from support import descendants, is_running, wait_until

SLOW_BUILD = """
import os, pathlib, sys
from harness.runtime.provision.cache import build_once
argv = ["sh", "-c", 'while :; do touch "$0"/half; sleep 0.01; done', sys.argv[1]]
build_once(pathlib.Path(sys.argv[1]), lambda build: build.run("step", argv, os.environ), str)
"""


def test_a_killed_build_is_redone_from_nothing_and_then_kept(tmp_path):
    folder = tmp_path / "engine"
    with subprocess.Popen([sys.executable, "-c", SLOW_BUILD, folder]) as first:
        wait_until((folder / "half").exists)
        installers = descendants(first)
        first.kill()

    build_once(folder, lambda build: (build.folder / "whole").touch(), str)
    build_once(folder, lambda build: pytest.fail("built twice"), str)

    wait_until(lambda: not any(map(is_running, installers)))
    assert sorted(path.name for path in folder.iterdir()) == [".complete", "whole"]


def test_a_failed_step_gives_its_last_line(tmp_path):
    argv = ["sh", "-c", "echo fine; echo no network; exit 1"]
    with pytest.raises(InfrastructureError, match=r"pip failed: no network; see .*engine\.log"):
        build_once(tmp_path / "engine", lambda build: build.run("pip", argv, os.environ), str)
    assert not is_built(tmp_path / "engine")
