import os
import pickle

import pytest

from harness.watchdog.flight_recorder import FlightRecorder
from harness.watchdog.progress import shows_progress
from harness.watchdog.snapshot import RankState
from harness.watchdog.stacks import Frame
from harness.watchdog.suspects import find_suspects, is_slow_work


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


def test_a_stuck_servers_chatter_is_no_progress():
    def in_start_up_and_in_service(output):
        return shows_progress(output, is_serving=False), shows_progress(output, is_serving=True)

    for output, expected in {
        b'Health check failed.\n\n127.0.0.1 - "GET /metrics HTTP/1.1" 200': (False, False),
        b"waiting for rank 1": (False, False),
        b"test_watchdog.py PASSED": (True, False),
        b'127.0.0.1 - "POST /generate HTTP/1.1" 200': (True, False),  # a stream's headers
        b"Decode batch, #running-req: 1": (True, True),
        b"DeepGEMM warmup:  12%|#2        | 1966/16384": (True, True),
    }.items():
        assert in_start_up_and_in_service(output) == expected, output


def test_flight_recorder_dumps_are_read_as_data_only(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    entries = [{"process_group": ("0", "default_pg"), "collective_seq_id": n} for n in (1, 2)]
    for rank, dump in enumerate([{"entries": entries}, {"entries": entries[:1]}, Trap()]):
        (tmp_path / f"nccl_trace_rank_{rank}").write_bytes(pickle.dumps(dump))
    assert FlightRecorder(tmp_path).collectives() == {"0": {0: 2, 1: 1}}
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize(("state", "suspects"), [("running", []), ("sleeping", [2])])
def test_another_line_of_one_function_is_odd_only_outside_a_spinning_loop(state, suspects):
    states = [
        RankState("python", rank, None, rank, state, (Frame("poll", "job.py", line),))
        for rank, line in enumerate([5, 5, 6])
    ]
    assert [suspect.rank for suspect in find_suspects(states, {})] == suspects
