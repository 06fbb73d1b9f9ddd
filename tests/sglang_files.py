"""Files in the form of SGLang's registered tests, which need no SGLang to run."""

import shutil
import textwrap

from support import FAKES

HEAD = "register_cpu_ci = register_cuda_ci = lambda *args, **options: None\n"
MAIN = 'if __name__ == "__main__":\n'


def write_theirs(root, name, call='register_cpu_ci(5, "s")', main="print('ran')", body=""):
    path = root / "test/registered" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    block = MAIN + textwrap.indent(textwrap.dedent(main), "    ") if main else ""
    path.write_text(f"{HEAD}{call}\n{textwrap.dedent(body)}\n{block}\n")
    return f"test/registered/{name}"


HELPERS = """
import os, signal, time, unittest
from sglang.srt.utils import kill_process_tree
from sglang.test.run_combined_tests import run_combined_tests
from sglang.test.test_utils import URL, ModelLaunchSettings, generate, popen_launch_server
"""
ON_H200 = 'register_cuda_ci(600, stage="nightly", runner_config="8-gpu-h200")'


def write_launching(root, body, name="test_a.py", call=ON_H200, main="unittest.main()"):
    """A file that uses the test library of the fake engine."""
    return write_theirs(root, name, call, main, HELPERS + textwrap.dedent(body))


def add_library(root):
    """Make `root` a checkout that has the fake engine's test library."""
    shutil.copytree(FAKES / "engine/sglang", root / "python/sglang", dirs_exist_ok=True)
