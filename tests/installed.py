"""Install the package as a user would, outside the checkout."""

import subprocess
import sys

from support import REPO


def wheel(folder):
    subprocess.run(
        [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", folder, REPO], check=True
    )
    return next(folder.glob("*.whl"))


def git_url(folder):
    return f"git+file://{REPO}"


def install(project, source, home):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", home], check=True)
    pip = [sys.executable, "-m", "pip", "--python", home / "bin/python"]
    subprocess.run([*pip, "install", "-q", "--no-compile", source(home)], check=True)
    project.bin = home / "bin"
    del project.env["PYTEST_ADDOPTS"]
    (kernels,) = home.glob("lib/*/site-packages/harness/shipped/csrc")
    assert {path.name for path in kernels.iterdir()} == {p.name for p in REPO.glob("csrc/*")}
