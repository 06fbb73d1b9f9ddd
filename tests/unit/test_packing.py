import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.results.history.records import Point, Series, Status, StoredResult
from harness.suites.sharding.durations import Unit, measured_seconds, modelled_seconds
from harness.suites.sharding.packing import pack, size_for
from histories import write_history

TIMES = st.lists(st.integers(0, 900), max_size=30).map(
    lambda t: {f"t{n}": s for n, s in enumerate(t)}
)


def longest(shards, seconds):
    return max(sum(seconds[id] for id in shard) for shard in shards)


@given(TIMES, st.integers(1, 8))
def test_each_unit_is_in_one_shard_and_none_is_longer_than_greedy_packings(seconds, size):
    shards, greedy = pack(seconds, size), [0] * size
    for time in sorted(seconds.values(), reverse=True):
        greedy[greedy.index(min(greedy))] += time
    assert sorted(id for shard in shards for id in shard) == sorted(seconds)
    assert longest(shards, seconds) <= max(greedy)
    assert pack(dict(reversed(seconds.items())), size) == shards


def test_an_exchange_mends_greedy_packings_worst_case():
    seconds = dict(zip("abcde", [30, 30, 20, 20, 20], strict=True))
    assert longest(pack(seconds, 2), seconds) == 60  # greedy gives 70


@given(TIMES, st.integers(100, 2000))
def test_a_budget_is_kept_by_all_that_can(seconds, budget):
    shards = pack(seconds, size_for(seconds, budget))
    assert all(
        sum(s > 0 for s in map(seconds.get, shard)) == 1 or longest([shard], seconds) <= budget
        for shard in shards
    )


def test_a_budget_takes_no_more_shards_than_it_needs():
    assert [size_for(dict.fromkeys("abcd", 30), budget) for budget in (120, 60, 59, 10)] == [
        1,
        2,
        4,
        4,
    ]


def test_times_come_from_passing_runs_on_this_runner(tmp_path):
    def runs(test, *pairs, runner="r"):
        for at, (status, seconds) in enumerate(pairs):
            yield StoredResult(Series(test, runner, "real"), Point(at, "c", status), seconds, {})

    passed, failed = Status.PASSED, Status.FAILED
    history = write_history(
        tmp_path / "h",
        runs("a1", (passed, 100), (passed, 900), (passed, 110), (failed, 1)),
        runs("a2", (passed, 5)),
        runs("b1", (failed, 1)),
        runs("c1", (passed, 7), runner="another"),
    )
    units = [Unit("a", ["a1", "a2", "new"], 1), Unit("b", ["b1", "a2"], 1), Unit("c", ["c1"], 1)]
    assert measured_seconds(units, history, "r", "real") == {"a": 115}


@pytest.mark.parametrize("text", ["", "[]", '{"est": {}}', '{"est": {"s": {"f": "slow"}}}'])
def test_a_faulty_model_file_is_done_without_and_said_to_be(tmp_path, text):
    (file := tmp_path / "model.json").write_text(text)
    assert modelled_seconds(file, "s", (warnings := []).append) == {}
    assert "using est_time" in warnings[0]
    file.write_text(json.dumps({"est": {"s": {"f": 3}}}))
    assert modelled_seconds(file, "s", print) == {"f": 3}
