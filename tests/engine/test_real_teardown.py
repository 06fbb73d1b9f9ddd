import signal
from pathlib import Path

import pytest

from support import WAITS, descendants, is_running, slow, wait_until

pytestmark = pytest.mark.engine


@pytest.mark.parametrize(
    "endings",
    [[signal.SIGKILL], slow([signal.SIGTERM, signal.SIGKILL])],
    ids=["SIGKILL", "SIGTERM beside SIGKILL"],
)
def test_the_end_of_the_harness_leaves_no_sglang_process_and_no_lease(project, endings):
    project.register("Variant(tp=2)", WAITS)
    runs = {end: project.start("run", "--runner=cpu", f"--out=out{end}") for end in endings}
    project.wait_for_servers(len(runs), *runs.values(), timeout_s=1200)
    assert len(project.held_leases()) == len(runs)

    for ending, harness in runs.items():
        family = descendants(harness)
        assert sum("sglang::scheduler" in process.cmdline()[0] for process in family) == 2
        mapped = {m.path for process in family for m in process.memory_maps() if "/sgl" in m.path}
        shared_memory = [Path(path) for path in mapped if path.startswith("/dev/shm")]
        assert shared_memory
        harness.send_signal(ending)
        wait_until(lambda family=family: not any(map(is_running, family)))
        assert not any(path.exists() for path in shared_memory)
    assert project.held_leases() == []
