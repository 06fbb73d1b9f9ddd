import random

import pytest

from harness import checks
from harness.checks import speed
from harness.checks.stopwatch import BatchShape, Speed
from harness.core.errors import InputError, ServerError
from harness.serving.server import live_of

SMALL = {"batch_sizes": [1, 2], "input_len": 16, "output_len": 4}


def abort(**reason):
    return {"meta_info": {"finish_reason": {"type": "abort", **reason}}}


@pytest.fixture
def server(scripted, tmp_path, monkeypatch):
    """Prefills in 100 ms, and makes 100 tokens a second for each request."""
    monkeypatch.setattr(speed, "time_batch", lambda server, shape: (0.1, shape.output_len / 100))
    return scripted.as_fixture(tmp_path)


def test_the_formulas_are_sglangs():
    assert Speed.of(BatchShape(8, 1000, 100), prefill_s=2, decode_s=4) == Speed(2000, 40, 4000, 200)


def test_each_shape_is_warmed_up_and_repeated_on_prompts_that_no_cache_holds(scripted, tmp_path):
    server, scripted.step_s = scripted.as_fixture(tmp_path), 0.005
    speeds = checks.throughput(server, **SMALL, repeats=2)

    batches = [body["input_ids"] for body in scripted.bodies("/generate")]
    assert list(map(len, batches)) == [1, 1, 1, 2, 2, 2]
    assert len({tuple(prompt[:8]) for batch in batches for prompt in batch}) == 9
    assert live_of(server).check_results.metrics["output_tps.bs2.in16.out4"] == round(
        speeds[2].output_tps, 3
    )
    assert "not judged" in live_of(server).check_results.notes[0]


@pytest.mark.parametrize(
    ("name", "met", "missed"),
    [
        ("min_output_tps", 199, 201),
        ("min_input_tps", 319, 321),
        ("max_ttft_ms", 101, 99),
        ("max_itl_ms", 11, 9),
    ],
)
def test_a_limit_holds_for_the_largest_batch_on_its_runner(server, name, met, missed):
    checks.throughput(server, **SMALL, **{name: met})
    checks.throughput(server, **SMALL, **{name: {"8-gpu-b200": missed}})
    with pytest.raises(pytest.fail.Exception, match=f"too slow: {name[4:]} at batch size 2"):
        checks.throughput(server, **SMALL, **{name: {"cpu": missed}})


@pytest.mark.parametrize(
    ("past", "is_slow"),
    [
        ([110, 111, 109, 110, 110], True),
        ([130, 90, 110, 120, 100], False),
        ([110] * 4, False),
        ([102] * 9, False),
    ],
    ids=["steady", "noisy", "too few", "within the least slack"],
)
def test_without_a_limit_it_is_judged_by_this_runners_past_and_its_noise(server, past, is_slow):
    live_of(server).check_results.past_values = lambda name, **selection: (
        past if name.startswith("output_tps.bs1.") else []
    )
    if is_slow:
        with pytest.raises(pytest.fail.Exception, match="the last 5 passing runs had 110"):
            checks.throughput(server, **SMALL)
    else:
        assert checks.throughput(server, **SMALL)[1].output_tps == 100


def test_a_rehearsal_serves_each_batch_size_once_and_times_nothing(scripted, tmp_path):
    server = scripted.as_fixture(tmp_path, mode="rehearsal")
    with pytest.raises(pytest.skip.Exception, match="batches of 1, 8 were served"):
        checks.throughput(server, batch_sizes=[8, 1], output_len=512, min_output_tps=1e9)

    bodies = scripted.bodies("/generate")
    sent = [(len(body["input_ids"]), body["sampling_params"]["max_new_tokens"]) for body in bodies]
    assert (sent, live_of(server).check_results.metrics) == ([(1, 3), (8, 3)], {})


@pytest.mark.parametrize(
    ("event", "message"),
    [
        ({"error": {"message": "too long", "code": 400}}, "POST /generate returned 400: too long"),
        (abort(status_code=400, message="too long"), "POST /generate returned 400: too long"),
        (abort(status_code=None, message="Aborted"), "the server aborted a request: Aborted"),
        ({"error": "lost"}, "POST /generate returned \"{'error': 'lost'}\""),
    ],
)
def test_a_refusal_within_a_stream_reads_as_any_other(scripted, tmp_path, event, message):
    scripted.event = event
    with pytest.raises(ServerError) as raised:
        checks.throughput(scripted.as_fixture(tmp_path), **SMALL)
    assert str(raised.value) == message


def test_a_misspelt_runner_lifts_no_limit(server):
    with pytest.raises(InputError, match="did you mean cpu"):
        checks.throughput(server, **SMALL, min_output_tps={"cpuu": 1e9})


def test_noise_alone_rarely_leaves_the_usual_range():
    generator, misses = random.Random(0), 0
    for _ in range(500):
        low, high = speed.usual_range([generator.gauss(100, 5) for _ in range(5)])
        misses += not low < generator.gauss(100, 5) < high
    assert misses <= 4


@pytest.mark.parametrize(
    "bad", [{"batch_sizes": []}, {"batch_sizes": 8}, {"repeats": 0}, {"max_itl_ms": "5"}]
)
def test_bad_arguments_are_refused(server, bad):
    with pytest.raises(InputError, match="must be"):
        checks.throughput(server, **SMALL | bad)
