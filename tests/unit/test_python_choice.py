import venv

from harness.core.runner import Runner
from harness.engines.installation import SGLANG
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
