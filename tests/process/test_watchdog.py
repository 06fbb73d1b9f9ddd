"""The watchdog in the `server` fixture, and retries."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

# Swallows errors for ever, as a careless retry loop would.
STUBBORN = """
def test_blocked(server):
    while True:
        try:
            server.generate({prompt!r})
        except Exception:
            time.sleep(0.1)

def test_next(server):
    Path("ran").touch()
"""


@pytest.mark.parametrize(
    ("prompt", "category", "workers"),
    [("oom", "gpu-oom", 0), ("freeze", "stall", 1), ("babble", "stall", 0)],
)
def test_a_blocked_test_is_ended_with_the_cause(box, prompt, category, workers):
    box.register(body=STUBBORN.format(prompt=prompt))
    result = box.run("run", "--stall=2", "-n", workers, code=1)

    assert [r["diagnosis"]["category"] for r in box.results().values()] == [category] * 2
    assert f"{category} while serving on 8-gpu-h200" in result.stdout
    assert "moe-harness repro out/registered/test_a/TP1/attempt-1" in result.stdout
    assert (len(box.starts()), (box.root / "ran").exists()) == (1, False)
    snapshot = json.loads(next(box.out.rglob("ranks.json")).read_text())
    assert (snapshot["gpus"][0]["used_gib"], bool(snapshot["ranks"][0]["stack"])) == (0.5, True)


def test_a_lost_server_fails_its_test_whatever_the_test_makes_of_it(box):
    crash = "requests.post(server.url + '/generate', json={'text': ['die'], 'sampling_params': P})"
    prelude = "import requests\nP = {'max_new_tokens': 1}\n"
    prelude += f"def crash(server):\n    try: {crash}\n    except OSError: pass\n"
    bodies = {
        "skips": "def test_skips(server): crash(server); pytest.skip('down')",
        "passes": "def test_passes(server): crash(server)",
        "xfails": "@pytest.mark.xfail\ndef test_xfails(server): crash(server); assert False",
        "blocks": "@pytest.fixture\ndef mine(server): crash(server); time.sleep(600)\n"
        "def test_blocks(mine): pass",
    }
    for name, body in bodies.items():
        box.register(name=f"test_{name}", body=prelude + body)
    box.run("run", code=1)

    assert ["told to die" in r["message"] for r in box.results().values()] == [True] * 4
    assert set(box.outcomes().values()) == {"failed"}


def test_errors_that_our_own_requests_provoke_do_not_prolong_a_start_up(box):
    box.register("Variant(args=['--fault=broken'])")
    result = box.run("run", "--stall=2", "--start-timeout=20", code=1)

    assert "stall during start-up" in result.stdout
    assert "was not ready in" not in next(box.out.rglob("harness.log")).read_text()


def test_an_idle_server_is_left_alone(box):
    box.register(body="def test_idle(server):\n    time.sleep(4)\n    checks.generates(server)")
    box.run("run", "--stall=2")
    assert box.outcomes() == {"test_idle[TP1]": "passed"}


def test_a_hardware_xid_ends_the_test_and_a_harmless_one_does_not(box):
    body = """
        def test_it(server):
            for xid in ("45", "79"):
                Path("xid").write_text(xid)
                while Path("xid").exists():
                    time.sleep(0.05)
            time.sleep(600)
    """
    box.register(body=body)
    box.run("run", code=1)
    diagnosis = box.results()["test_it[TP1]"]["diagnosis"]
    assert (diagnosis["category"], diagnosis["facts"]) == (
        "gpu-hardware",
        {"gpu": 0, "detail": "79"},
    )


def test_retries_follow_the_category(box):
    once = [f"Variant(name='{cause}', args=['--once={cause}'])" for cause in ("port", "hub", "oom")]
    wrong = "def test_wrong(server): checks.answers(server, expected='Rome')"
    box.register(", ".join(once))
    box.register(name="test_b", body=wrong)
    result = box.run("run", "--retry-wait-seconds=0.1", code=1)

    summary = {
        name: (r["outcome"], r["flaky"], r["diagnosis"] and r["diagnosis"]["category"])
        for name, r in box.results().items()
    }
    assert summary == {
        "test_generates[port]": ("passed", True, None),
        "test_generates[hub]": ("passed", True, None),
        "test_generates[oom]": ("failed", False, "gpu-oom"),
        "test_wrong[TP1]": ("failed", False, "accuracy"),
    }
    assert len(box.starts()) == 6
    assert "passed (flaky)" in result.stdout
    assert (box.out / "junit.xml").read_text().count('name="flaky"') == 2


def test_a_failed_comparison_is_filed_by_what_it_compared(box):
    body = """
        def test_a(server):
            score = 71.2
            assert score > 90
        def test_b(server):
            latency_s = 0.7
            assert latency_s < 0.5
        def test_c(server):
            assert server.url == "elsewhere"
    """
    box.register(body=body)
    box.run("run", code=1)
    categories = [result["diagnosis"]["category"] for result in box.results().values()]
    assert categories == ["accuracy", "performance", "unknown"]


def test_a_hub_outage_is_retried_a_bounded_number_of_times(box):
    class Down(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(503)

    box.register(model="Model('deepseek-ai/DeepSeek-V3')")
    with HTTPServer(("127.0.0.1", 0), Down) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        env = {"HF_HUB_OFFLINE": "0", "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}"}
        box.run("run", "--retry-wait-seconds=0.1", "--max-attempts=2", code=3, **env)
        hub.shutdown()
    assert [a["diagnosis"]["signature"] for a in box.attempts()] == ["hub-outage"] * 2
