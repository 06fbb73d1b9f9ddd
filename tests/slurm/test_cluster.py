"""A real Slurm, with the fake engine on what look like two nodes of four GB300s."""

import json
import signal
import time
from contextlib import suppress

import psutil
import pytest

from harness.core.secret_places import HIDDEN
from support import WAITS, is_running, wait_until, waiting_line

pytestmark = pytest.mark.slurm

RUN = ("run", "--runner=8-gpu-gb300")


@pytest.fixture(autouse=True)
def rack(slurm, project):
    project.use_fakes(gpus="broken")  # the login node's own driver must not matter
    project.runners = ["8-gpu-gb300"]
    project.write("runners/8-gpu-gb300.toml", "node_timeout_s = 6")
    for node in ("alpha", "beta"):
        on_node(project, node, FAKE_GPUS=4, FAKE_CARD="NVIDIA GB300:284208", FAKE_UUID=node)


def on_node(project, node, **variables):
    with (project.root / f"{node}.env").open("a") as file:
        file.writelines(f"{name}={value}\n" for name, value in variables.items())


def occupy_cluster(slurm):
    slurm.run("salloc", "--nodes=2", "--exclusive", "--gpus=8", "--no-shell", "--job-name=other")
    (job,) = slurm.jobs()
    return job


def serving(project):
    project.register("Variant(tp=8)", WAITS)
    harness = project.start(*RUN)
    project.wait_for_servers(1, harness, timeout_s=60)
    return harness


def test_a_variant_gets_as_many_nodes_as_it_needs(project):
    project.register("Variant(tp=8), Variant(tp=2)")
    on_node(project, "beta", NCCL_PLUGIN_TOKEN="also_very_secret", GLOO_SOCKET_IFNAME="left")
    project.run(*RUN, HF_TOKEN="hf_very_secret")

    narrow, wide = project.attempts()
    assert (wide["nodes"], len(set(wide["gpus"]))) == (["alpha", "beta"], 8)
    assert (len(narrow["nodes"]), len(narrow["gpus"])) == (1, 2)
    assert (wide["machine"], [narrow["machine"]]) == ("alpha,beta", narrow["nodes"])
    first, second = (dict(zip(c[3::2], c[4::2], strict=True)) for c in wide["commands"])
    assert (first["--node-rank"], second["--node-rank"], second["--nnodes"]) == ("0", "1", "2")
    assert first["--dist-init-addr"] == second["--dist-init-addr"]
    assert wide["least_headroom_gib"] == 277.05
    folder = project.out / wide["folder"]
    assert {"server.node1.log", "nvml.node1.csv", "host.json"} < {p.name for p in folder.iterdir()}
    assert f"token={HIDDEN}" in (folder / "server.node1.log").read_text()
    assert not any("very_secret" in path.read_text() for path in folder.iterdir())
    assert "Relinquishing job allocation" in (folder / "salloc.log").read_text()
    assert (folder / "command.sh").read_text().count("GLOO_SOCKET_IFNAME") == 1


def test_workers_in_one_allocation_spread_over_its_nodes_and_no_proxy_is_asked(slurm, project):
    job = occupy_cluster(slurm)
    body = "import os\ndef test_it(server): assert '127.0.0.1' in os.environ['no_proxy']"
    project.register("Variant(tp=4), Variant(tp=2)", body)
    project.run(*RUN, "-n2", SLURM_JOB_ID=job, no_proxy="elsewhere")
    assert sorted(attempt["nodes"] for attempt in project.attempts()) == [["alpha"], ["beta"]]
    slurm.run("scancel", job)


def test_time_in_the_queue_is_no_start_up_time(slurm, project):
    other = occupy_cluster(slurm)
    project.register("Variant(tp=8)")
    harness = project.start(*RUN, "--start-timeout=8")
    assert "waiting in Slurm's queue" in waiting_line(harness)
    time.sleep(8)
    slurm.run("scancel", other)
    project.finish(harness)

    (attempt,) = project.attempts()
    assert attempt["startup_s"] < 8 < attempt["queued_s"]


@pytest.mark.parametrize("is_killed", [True, False], ids=["killed", "timed out"])
def test_a_job_in_the_queue_ends_with_the_harness(slurm, project, is_killed):
    other = occupy_cluster(slurm)
    project.register("Variant(tp=8)")
    harness = project.start(*RUN, f"--lease-timeout={60 if is_killed else 2}")
    if is_killed:
        wait_until(lambda: "PENDING" in slurm.jobs().values())
        harness.kill()
    else:
        assert "Slurm gave no nodes within 2 s" in project.finish(harness, code=3).stdout
    wait_until(lambda: list(slurm.jobs()) == [other])
    slurm.run("scancel", other)


def test_inside_an_allocation_it_asks_for_none_and_a_kill_frees_the_nodes(slurm, project):
    job = occupy_cluster(slurm)
    project.env |= {"SLURM_JOB_ID": job}
    harness = serving(project)
    family = slurm.processes()
    assert (list(slurm.jobs()), project.attempts()[0]["slurm_job"]) == ([job], job)
    harness.kill()

    wait_until(lambda: not any(map(is_running, family)) and not project.held_leases())
    assert slurm.jobs() == {job: "RUNNING"}
    slurm.run("scancel", job)


def test_an_allocation_that_is_too_small_is_refused(project):
    project.register("Variant(tp=8)")
    project.prefix = [*project.prefix, "salloc", "--nodes=1"]
    result = project.run(*RUN, code=3)
    assert "needs 2 node(s), and Slurm job" in result.stdout


def test_slurms_refusal_is_passed_on(project):
    project.write("runners/8-gpu-gb300.toml", "salloc_args = ['--partition=nowhere']")
    project.register("Variant(tp=8)")
    assert "invalid partition" in project.run(*RUN, code=3).stdout.lower()


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["crashed", "frozen"])
def test_a_lost_node_is_named_as_the_machines_fault(slurm, project, fault):
    harness = serving(project)
    for process in sorted(slurm.processes("beta"), key=lambda process: process.pid):
        with suppress(psutil.NoSuchProcess):
            process.send_signal(fault)
    project.finish(harness, code=3)

    (result,) = project.results().values()
    assert (result["outcome"], result["diagnosis"]["signature"]) == ("error", "node-lost")
    assert (result["diagnosis"]["facts"]["node"], "alpha" in result["message"]) == ("beta", False)


def test_a_cancelled_job_is_the_machines_fault_for_tune_too(slurm, project):
    project.register("Variant(tp=8, args=['--fault=slow'])")
    harness = project.start("tune", "--runner=8-gpu-gb300")
    wait_until(lambda: len(project.starts()) == 2, 60)
    slurm.run("scancel", *slurm.jobs())
    assert "lost node" in project.finish(harness, code=3).stderr


def test_a_crash_on_the_second_node_is_the_tests_failure(project):
    on_node(project, "beta", FAKE_FAULT="crash")
    project.register("Variant(tp=8)", WAITS)
    assert "server.node1.log" in project.run(*RUN, code=1).stdout
    assert "no such kernel" in project.attempts()[0]["diagnosis"]["summary"]


def test_a_node_without_gin_stops_deepep_and_no_other_test(project):
    # As SGLang's wheel lays it out.
    project.write(
        "site/sgl_deep_ep-0.1.3.dist-info/METADATA", "Name: sgl-deep-ep\nVersion: 0.1.3\n"
    )
    project.write("site/deep_ep/__init__.py", "__version__ = '2.1.0'\n")
    project.env["PYTHONPATH"] += f":{project.root / 'site'}"
    on_node(project, "beta", EP_DISABLE_GIN=1)
    project.register("Variant(tp=8), Variant(tp=8, name='EP', args=['--moe-a2a-backend=deepep'])")
    result = project.run(*RUN, code=3)

    assert project.outcomes() == {"test_generates[TP8]": "passed", "test_generates[EP]": "error"}
    assert "env.EP_DISABLE_GIN = none on alpha; 1 on beta" in result.stdout


def test_doctor_examines_every_node(project):
    on_node(project, "beta", FAKE_GPUS=3)
    report = json.loads(project.run("doctor", "--runner=8-gpu-gb300", "--json", code=3).stdout)
    found = {(finding["id"], finding["node"]) for finding in report["findings"]}
    assert {("too-few-gpus", "beta"), ("nodes-disagree", None)} < found
    assert ("too-few-gpus", "alpha") not in found


def test_a_server_on_the_clusters_network_gets_a_random_key(project):
    body = """
        import requests
        def test_it(server):
            checks.generates(server)
            assert requests.get(server.url).status_code == 401
            headers = {"Authorization": f"Bearer {server.api_key}"}
            assert requests.get(server.url, headers=headers).ok
    """
    project.register("Variant(tp=8), Variant(tp=2)", body)
    result = project.run(*RUN)

    keys = {start["argv"][start["argv"].index("--api-key") + 1] for start in project.starts()}
    files = "".join(path.read_text() for path in project.out.rglob("*") if path.is_file())
    assert [key in files + result.stdout + result.stderr for key in keys] == [False, False]
