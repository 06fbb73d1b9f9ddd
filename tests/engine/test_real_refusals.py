import pytest

pytestmark = [pytest.mark.engine, pytest.mark.slow]

BODY = """
@pytest.mark.parametrize("tokens", [150, 300], ids=["over the pool", "over the context"])
def test_streamed(server, tokens):
    checks.throughput(server, batch_sizes=[2], input_len=tokens, output_len=4)

def test_whole(server):
    server.generate("a b " * 400)
"""


def test_a_prompt_that_is_too_long_is_bad_config_whether_streamed_or_not(project):
    project.register("Variant(args=['--context-length=256', '--max-total-tokens=128'])", BODY)
    project.run("run", "--runner=cpu", code=1)

    results = project.results().values()
    assert [result["diagnosis"]["category"] for result in results] == ["bad-config"] * 3
    assert all(r["message"].startswith("POST /generate returned 400: ") for r in results)
