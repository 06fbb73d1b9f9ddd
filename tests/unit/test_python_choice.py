import sys
import venv

import pytest

from harness.core.errors import InputError
from harness.core.runner import Runner
from harness.engines.installation import SGLANG, find_python
from harness.runtime.provision import python


def test_a_folder_named_sglang_does_not_pass_for_an_installation(tmp_path, monkeypatch):
    for name in ("bare", "engine"):
        venv.create(tmp_path / name, symlinks=True)
    (packages,) = tmp_path.glob("engine/lib/*/site-packages")
    (packages / "sglang").mkdir()
    (packages / "sglang/__init__.py").touch()
    (tmp_path / "sglang").mkdir()
    bare, engine = tmp_path / "bare/bin/python", tmp_path / "engine/bin/python"
    monkeypatch.setattr(python, "nearby_pythons", lambda: [str(bare), str(engine)])
    runner = Runner(name="gpu", gpus=1, gpu_name="GPU")

    assert python.choose_python(SGLANG, runner, None, print, cwd=tmp_path) == engine


def test_a_python_in_this_folder_is_found(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own-python").symlink_to(sys.executable)
    assert find_python("./own-python") == tmp_path / "own-python"


def test_a_python3_that_is_too_old_is_passed_over_unless_it_is_named(tmp_path, monkeypatch):
    (old := tmp_path / "python3").write_text("#!/bin/sh\nexit 1\n")
    old.chmod(0o755)
    monkeypatch.setattr(python, "nearby_pythons", lambda: [str(old), sys.executable])
    runner = Runner(name="gpu", gpus=1, gpu_name="GPU")

    assert str(python.choose_python(["json"], runner, None, print)) == sys.executable
    with pytest.raises(InputError, match="does not run as Python 3"):
        python.choose_python(["json"], runner, str(old), print)
