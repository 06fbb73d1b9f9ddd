import pytest

from support import GENERATES

pytestmark = pytest.mark.engine


def test_sglang_serves_a_cut_down_deepseek(project):
    body = GENERATES + "def test_answers(server): checks.answers(server)\n"
    body += "def test_speed(server): checks.throughput(server)"
    model = "Model('deepseek-ai/DeepSeek-V3', args=['--quantization=fp8'])"
    project.register("Variant(tp=2, ep=2)", body, model=model, runners=["8-gpu-h200"])
    project.run("run", "--rehearse", "--runner=cpu")

    assert list(project.outcomes().values()) == ["passed", "skipped", "skipped"]
    assert "batches of 1, 8, 16 were served" in project.results()["test_speed[TP2+EP2]"]["message"]
