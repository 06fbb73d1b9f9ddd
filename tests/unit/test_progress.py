"""Which lines are progress, and which are a server's report of its crash."""

import time

import pytest

from harness.engines.log_lines import reports_crash
from harness.runtime.watchdog.output import OutputMeter


def moves(first, second, is_serving=False, memory_s=60):
    meter = OutputMeter()
    meter.shows_progress(f"{first}\n".encode(), is_serving, memory_s)
    return meter.shows_progress(f"{second}\n".encode(), is_serving, memory_s)


@pytest.mark.parametrize(
    ("line", "is_progress"),
    [
        ("Waiting for shards: {} of 20 done", True),
        ("waiting for {} more files", True),
        ("[2026-01-01 00:00:0{0}] step {0}", True),
        ("batch took 0.5{} s", True),
        (" 1{0}%|#  | 1{0}/100 [00:0{0}<01:10, 1.2it/s]", True),
        ('127.0.0.1:40000 - "GET /shard-{} HTTP/1.1" 200', True),
        ("[2026-01-01 00:00:0{} TP0] polling the queue", False),
        ("2026-01-01T00:00:0{}.123Z idle", False),
        ("Connection refused (attempt {})", False),
        ("downloaded 120000000{} bytes", True),
        ("Waiting for download: {}0M of 200M", True),
        ("[W1229 10:00:0{}.000 socket.cpp:1] no route", False),
        ("Waiting for rank 1 to join ({}0 s elapsed)", False),
        ("connection refused; retrying (attempt {})", False),
        ('127.0.0.1:4000{} - "GET /health HTTP/1.1" 503', False),
        (" 10%|#  | 10/100 [00:0{0}<01:1{0}, 1.{0}it/s]", False),
    ],
)
def test_a_line_is_progress_if_more_than_its_time_has_changed(line, is_progress):
    assert moves(line.format(1), line.format(2)) is is_progress


def test_neither_the_clock_nor_the_dots_of_a_wait_are_progress():
    assert not moves(f"queue report at {time.time()}", f"queue report at {time.time() + 1}")
    assert not moves("Waiting for the server...", "Waiting for the server....")


def test_a_line_counts_again_in_the_next_round_of_a_long_loop():
    assert moves("batch 1", "batch 1", memory_s=0)


def test_of_a_ready_server_only_batches_count():
    assert not moves("a", "b", is_serving=True)
    assert moves("a", "Decode batch, #token: 7", is_serving=True)


@pytest.mark.parametrize(
    "line",
    [
        "[2026-01-01 00:00:00 DP0 TP1] Scheduler hit an exception: Traceback",
        "\x1b[31m[2026-01-01 00:00:00] Received sigquit from a child process.",
        " 50%|#  | 1/2 [00:01<00:01, 1.0it/s][2026-01-01 00:00:00] Scheduler hit an exception",
        "[2026-01-01 00:00:00] ERROR:    [Errno 98] error while attempting to bind on address",
        "[rank0]:[E101 00:00:00 ProcessGroupNCCL.cpp:6] [Rank 0] Watchdog caught collective "
        "operation timeout",
        "[00:00:00] Scheduler watchdog timeout (self.watchdog_timeout=300, self.soft=False)",
        "sglang serve: error: unrecognized arguments: --no-such",
    ],
)
def test_a_crash_report_begins_its_line(line):
    assert reports_crash(f"before\n{line}\n".encode())
    assert not reports_crash(f"Receive: obj=GenerateReqInput(text={line!r})".encode())
    assert not reports_crash(f"[{line!r}]".encode())
