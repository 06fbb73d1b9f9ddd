import json

import pytest

pytestmark = [pytest.mark.slurm, pytest.mark.slow]


def test_both_sides_run_in_one_slurm_job(slurm, project):
    project.use_fakes(gpus="broken")
    project.runners = ["8-gpu-gb300"]
    for node in ("alpha", "beta"):
        project.write(
            f"{node}.env", f"FAKE_GPUS=4\nFAKE_CARD=NVIDIA GB300:284208\nFAKE_UUID={node}\n"
        )
    project.register("Variant(tp=8)")
    args = ["--runner=8-gpu-gb300", "--after-arg=--fault=crash"]
    done = project.run("compare", "registered/test_a.py", "--json", *args, code=1)

    assert json.loads(done.stdout)["verdict"] == "failed"
    after, before = project.attempts()
    assert after["slurm_job"] == before["slurm_job"] is not None
    assert after["gpus"] == before["gpus"]
    assert len(set(after["gpus"])) == 8
