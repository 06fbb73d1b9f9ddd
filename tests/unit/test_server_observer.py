import pytest

from harness.core.errors import InputError
from harness.core.runner import Runner
from harness.engines.command import address_env
from harness.runtime import run_job
from harness.runtime.host.leases import Leases
from harness.runtime.job_spec import JobSpec
from harness.runtime.nodes.local_machine import LocalMachine
from harness.runtime.nodes.machines import NodeLease
from harness.runtime.options import RunOptions
from harness.serving.recorder import JobRecorder


def test_every_node_reaches_the_first_without_a_proxy(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "elsewhere")
    runner = Runner(name="", gpus=0)
    head = NodeLease([], 0, node="node1", address="first")
    machine = LocalMachine(runner, head, (), tmp_path, print)
    monkeypatch.setattr(run_job, "without_lease", lambda *args: machine)
    monkeypatch.setattr(JobRecorder, "on_released", lambda *args: None)
    options = RunOptions(tmp_path, tmp_path, runner, [], Leases(tmp_path, 0))

    def stop_with_the_second_nodes_variable(leases):
        raise InputError(address_env("second", None)["no_proxy"])

    spec = JobSpec(processes=stop_with_the_second_nodes_variable, stall_s=1)
    with (
        pytest.raises(InputError, match="elsewhere,first,second"),
        run_job.run_job(spec, options, tmp_path, print, JobRecorder(None)),
    ):
        pass
