import shutil
import signal

import pytest
from hypothesis import settings

from forecasts import QWEN_30G
from harness.cli.main import main
from harness.core import secrets
from harness.runtime.provision.cpu_engine import install_cpu_engine
from harness.suites.sglang.discovery import trace
from private_network import PrivateNetwork, is_available
from scripted_server import ScriptedServer
from support import Project

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

# A shell's background job ignores SIGINT, and so would every command that a test interrupts.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)  # before xdist reads the groups
def pytest_collection_modifyitems(items):
    """A real server takes two cores, so the engine tests run one at a time, on one worker."""
    for item in items:
        if item.get_closest_marker("engine"):
            item.add_marker(pytest.mark.xdist_group("engine"))


@pytest.fixture(autouse=True)
def _no_known_secrets(monkeypatch):
    """What one test has taught the filter must not hide another's text."""
    monkeypatch.setattr(secrets, "_known", secrets._Known())


@pytest.fixture(autouse=True)
def _outside_any_ci_run(monkeypatch):
    for name in ("GITHUB_RUN_ID", "GITHUB_RUN_ATTEMPT", "GITHUB_SERVER_URL", "GITHUB_SHA"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(autouse=True)
def _own_discovery_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(trace, "cache_folder", lambda: tmp_path / "cache")


@pytest.fixture
def project(tmp_path):
    """An empty project on this machine, with real SGLang on the CPU."""
    project = Project(tmp_path)
    yield project
    project.close()


@pytest.fixture
def private_network(project):
    """The project's commands run where nothing outside can reach them."""
    if not is_available():
        pytest.skip("Mooncake listens on every interface, and no network namespace can be made")
    install_cpu_engine(print)  # there is no way out
    network = PrivateNetwork()
    project.prefix = network.prefix
    yield network
    network.close()


@pytest.fixture
def box(project):
    """A project on what looks like eight H200s, with an engine that starts at once."""
    project.use_fakes(gpus=8)
    return project


@pytest.fixture
def h200(project):
    project.use_fakes(gpus=1)
    shutil.copy(QWEN_30G, project.root / "model/config.json")
    project.runners, project.env["FAKE_FREE_GIB"] = ["1-gpu-h200"], "139.13"
    return project


@pytest.fixture
def hub_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    return tmp_path / "hub"


@pytest.fixture
def scripted():
    with ScriptedServer() as server:
        yield server
        server.shutdown()


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs a command that starts nothing, in this process and in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *ignored: None)

    def run(*args, code=0):
        try:
            returned = main([str(arg) for arg in args])
        except SystemExit as exit:
            returned = exit.code
        output = capsys.readouterr()
        assert returned == code, output
        return output.err if code == 2 else output.out

    return run
