import pytest

from harness.runtime.watchdog.snapshot import RankState
from harness.runtime.watchdog.stacks import Frame
from harness.runtime.watchdog.suspects import find_suspects, is_slow_work


def ranks(*places):
    """Each place is a function's name, a process state after a colon, or both."""
    states = []
    for rank, place in enumerate(places):
        function, _, state = place.partition(":")
        stack = (Frame(function, "job.py", 1),) if function else ()
        states.append(
            RankState("python", 100 + rank, f"rank {rank}", rank, state or "running", stack)
        )
    return states


@pytest.mark.parametrize(
    ("places", "collectives", "suspects"),
    [
        (["all_reduce", "all_reduce", "load", "all_reduce"], {}, [2]),
        (["all_reduce", "load"], {}, [1]),
        (["step", "step", "other"], {}, [2]),
        (["all_reduce", "all_reduce:stopped"], {}, [1]),
        (["all_reduce", ":exited", "all_reduce"], {}, [1]),
        (["", "", ""], {"0": {0: 12, 1: 11, 2: 12}}, [1]),
        # Rank 1 is late for group b only because it waits for rank 0 in group a.
        (["", "", ""], {"a": {0: 1, 1: 2}, "b": {1: 5, 2: 6}}, [0]),
        (["all_reduce"] * 4, {}, []),
        (["one", "another"], {}, []),
        (["all_reduce", "load", "load"], {}, []),
        (["all_reduce", "all_reduce", ""], {}, []),
    ],
)
def test_the_odd_rank_out_or_nobody(places, collectives, suspects):
    assert [s.rank for s in find_suspects(ranks(*places), collectives)] == suspects


def test_compiling_in_process_is_work_only_while_it_runs():
    assert is_slow_work(ranks("compile"), ranks("compile"))
    assert not is_slow_work(ranks("compile:sleeping"), ranks("compile:sleeping"))
    assert not is_slow_work(ranks("poll"), ranks("all_reduce"))
