import json

import pytest

pytestmark = [pytest.mark.engine, pytest.mark.slow]


def test_every_step_holds_on_the_cpu(project):
    record = json.loads(project.run("selftest", "--runner=cpu", "--json").stdout)
    seen = {
        step["name"]: step["summary"] for step in record["steps"] if step["outcome"] == "passed"
    }
    assert len(seen) == 8
    assert seen["killed rank"] == "named as rank-died on rank 1"
    assert seen["stopped rank"] == "named as stall on rank 1"
