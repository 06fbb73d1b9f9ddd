"""Errors are found by their shape, chosen by their order, and named by their place."""

import pytest

from harness.diagnose.advice import FLAG, OTHER_FLAGS
from harness.diagnose.naming import load_rules
from harness.diagnose.signature import CATEGORIES, as_list
from log_samples import CASES, OOM, SIGNATURES, diagnose, read

LAUNCH = "server_args=ServerArgs(model_path='a/b', tp_size=8)\n"
BATCH = "[2026-05-01 10:00:01 TP0] Decode batch, #running-req: 1\n"
RECORD = "ERROR 05-01 10:00:00 [cache.py:7] the cache has gone\n"
HEALTH = "Health check failed. Server couldn't get a response from detokenizer\n"
REPLY = 'INFO:     10.0.0.1:7 - "GET /health HTTP/1.1" 200 OK\n'
LISTENING = "INFO:     Application startup complete.\n"
SIGQUIT = "[2026-05-01 10:07:00] Received sigquit from a child process.\n"
TIMEOUT = "[Rank 2] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=9)\n"
SCHEDULER = "sglang/srt/managers/scheduler.py:run_batch"
LOADER = "sglang/srt/models/glm.py:load_weights"


def traceback(error, *places):
    frames = (place.split(":") for place in places or [SCHEDULER])
    lines = [f'  File "/venv/{file}", line 7, in {name}\n    step()\n' for file, name in frames]
    return f"Traceback (most recent call last):\n{''.join(lines)}{error}\n"


def crash(error, *places, label="TP3", second=5):
    header = f"[2026-05-01 10:00:{second:02} {label}] Scheduler hit an exception: "
    return header + traceback(error, *places)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_labelled_cases(case):
    found = diagnose(case["text"])
    assert found.category in case["accept"]
    assert (case["quote"] or "") in found.summary


@pytest.mark.parametrize("rule", load_rules(), ids=lambda rule: rule.id)
def test_each_naming_rules_example_gets_that_rule(rule):
    assert rule.category in CATEGORIES
    assert set(rule.over) <= {signature.id for signature in SIGNATURES}
    for example in as_list(rule.example):
        assert read(example).cause.name.rule.id == rule.id


@pytest.mark.parametrize(
    ("text", "summary"),
    [
        (traceback("queue.Empty", "a/b.py:get"), "queue.Empty (b.py:7 in get)"),
        (traceback("socket.gaierror: no", "a/b.py:get"), "socket.gaierror: no (b.py:7 in get)"),
        (traceback("Halt: now", "a/b.py:f", "torch/_ops.py:g"), "(_ops.py:7 in g, from b.py:7"),
        (traceback("Halt", "a/b.py:f").partition("\n")[2], "Halt (b.py:7 in f)"),
        (traceback("", "a/b.py:f", "a/c.py:g"), "the log ends within a traceback (c.py:7 in g)"),
        (RECORD, "the cache has gone (cache.py:7)"),
        ("ERROR:root:it has gone", "it has gone"),
        ("[2026-05-01 10:00:00] ERROR:    it has gone", "it has gone"),
        ("2026-05-01T10:00:00.1Z ERROR router: it has gone", "it has gone"),
        ("[2026-05-01 10:00:00.123] [error] it has gone", "it has gone"),
        ('{"level":"error","msg":"it has gone"}', "it has gone"),
        ("[E501 10:00:00.123 store.cpp:7] it has gone", "it has gone (store.cpp:7)"),
        ("Error: it has gone", "it has gone"),
        ("thread 'a' panicked at src/a.rs:7:9:\nit has gone\n", "it has gone"),
        ("terminate called after throwing an instance of 'Gone'", "'Gone'"),
        ("n:7:9 [0] init.cc:7 NCCL WARN Invalid rank\nncclInternalError", "Invalid rank"),
        ("*** SIGABRT received at time=1 on cpu 2 ***", "SIGABRT"),
        ("worker-1 exited with code 3", "code 3"),
        (crash("OSError: cc exited with code 3", "a/b.py:f"), "code 3 (b.py:7 in f)"),
    ],
    ids=range(19),
)
def test_an_error_in_any_words_is_found_and_quoted(text, summary):
    found = diagnose(text)
    assert found.category == "unknown"
    assert summary in found.summary


@pytest.mark.parametrize(
    "text",
    [
        RECORD + BATCH,
        RECORD + LAUNCH,
        RECORD + "step 7 loss 0.1\n" * 300,
        HEALTH + BATCH + REPLY,
        "SIGTERM received. signum=None\n" + RECORD,
        traceback("KeyboardInterrupt"),
        "ERROR:    Exception in ASGI application\n" + traceback("asyncio.CancelledError"),
        "WARNING:root:the probe failed\n" + traceback("probe.Absent"),
        traceback("ImportError: no flash_attn") + "Load weight end. avail mem=7 GB",
        traceback("ValueError: no", "vllm/entrypoints/openai/serving_chat.py:parse") + BATCH,
        "INFO 05-01 10:00:00 [a.py:7] the level is ERROR now",
        "[2026-05-01 10:00:00 TP0] NCCL_DEBUG=ERROR",
        "export TORCH_CPP_LOG_LEVEL=ERROR",
        "digest E0101F20234",
        "ERROR 05-01 10:00:00 [serving_chat.py:7] Error with model object='error' code=404",
        "SIGTERM received. signum=None\nworker-1 exited with code 137",
        "+ python train.py --log-level=error",
        'echo "Server exited with code 1"',
        "No NaN detected in logits\nWARNING: NaN detected in gradients, skipping step",
        "HEAD is now at 1a2b3c4 Fix Too many open files in the router",
        RECORD + "Ran 3 tests in 0.1s\n\nOK",
        RECORD + "3 passed, 1 skipped in 0.52s",
        traceback("probe.Absent: no") + LISTENING,
        "worker-1 exited with code 0",
        "INFO loading /models/GatedRepo/a and test_EOFError_path",
    ],
    ids=range(25),
)
def test_what_is_no_failure(text):
    assert diagnose(text).category == "none"


@pytest.mark.parametrize(
    ("text", "category"),
    [
        (TIMEOUT + crash(OOM), "collective-timeout"),
        (
            TIMEOUT + "a.cu:7: block: [0,0,0], thread: [0,0,0] Assertion `i < n`",
            "collective-timeout",
        ),
        (crash("KeyError: 1") + crash(OOM, label="TP4"), "engine-bug"),
        (crash("KeyError: 1") + BATCH + "cuda failed with out of memory", "engine-bug"),
        (crash("KeyError: 1", second=9) + crash(OOM, label="TP4"), "gpu-oom"),
        (traceback(OOM) + BATCH + crash("KeyError: 1"), "engine-bug"),
        (RECORD + crash(OOM), "gpu-oom"),
        (HEALTH + 'INFO:     10.0.0.1:7 - "GET /metrics HTTP/1.1" 200 OK', "unknown"),
        ("F0501 10:00:00.000001 77 a.cpp:7] it has gone\n" + BATCH, "unknown"),
        (HEALTH + BATCH, "unknown"),
        ("CRITICAL:root:aborting\n" + "clearing up\n" * 300, "unknown"),
        (traceback(OOM) + LISTENING, "gpu-oom"),
        (
            traceback("ImportError: no", "a.py:<module>") + "Successfully installed b",
            "import-error",
        ),
        (RECORD + SIGQUIT, "rank-died"),
        ("NaN detected in logits\n" + crash(OOM), "gpu-oom"),
        (crash("ConnectionResetError: 104", label="TP0") + crash(OOM), "gpu-oom"),
        (
            crash("KeyError: 1").replace("Scheduler hit an exception", "Grammar")
            + BATCH
            + crash(OOM),
            "gpu-oom",
        ),
        ("a.so cannot be preloaded: ignored.\n" + traceback("KeyError: 1"), "engine-bug"),
        (
            traceback("ValueError: no", "vllm/entrypoints/openai/serving_chat.py:create")
            + 'INFO:     10.0.0.1:7 - "POST /v1/chat HTTP/1.1" 500 Internal Server Error\n'
            + REPLY,
            "engine-bug",
        ),
        # These are reported late.
        (TIMEOUT + "NVRM: Xid (PCI:0000:3b:00): 79, pid=77", "gpu-hardware"),
        (crash("KeyError: 1") + "slurmstepd: error: Detected 1 oom_kill event", "host-oom"),
        (
            crash("RuntimeError: CUDA error: CUBLAS_STATUS_EXECUTION_FAILED")
            + crash("RuntimeError: an illegal memory access was encountered", second=6),
            "illegal-memory-access",
        ),
        # A chain is one event.
        (
            crash("KeyError: 'glm9'")
            + "\nDuring handling of the above exception, another exception occurred:\n\n"
            + traceback("ValueError: Transformers does not recognize this architecture"),
            "bad-config",
        ),
    ],
    ids=range(23),
)
def test_the_cause_is_the_first_error_that_the_job_did_not_survive(text, category):
    assert diagnose(text).category == category


def test_order_holds_between_logs_and_the_later_error_is_mentioned():
    found = diagnose(crash(OOM, label="TP4", second=9), crash("KeyError: 1"))
    assert (found.category, found.rank) == ("engine-bug", 3)
    assert "probably a consequence. It is gpu-oom at log0:4" in found.notes[0]


def test_an_error_before_a_death_is_a_second_possible_cause():
    found = diagnose(f"{RECORD}Worker proc VllmWorker-1 died unexpectedly")
    assert found.category == "rank-died"
    assert "Another possible cause" in found.notes[0]
    assert "the cache has gone" in found.notes[0]


@pytest.mark.parametrize("chunk", [1 << 14, 1 << 21])
def test_a_flood_of_survived_errors_does_not_hide_the_last(chunk):
    flood = (traceback("KeyError: 1") + BATCH) * 600
    assert "IndexError: 2" in diagnose(flood + crash("IndexError: 2"), chunk=chunk).summary
    assert diagnose((HEALTH + REPLY) * 600, chunk=chunk).category == "none"
    assert diagnose((HEALTH + REPLY) * 600 + HEALTH, chunk=chunk).category == "unknown"


@pytest.mark.parametrize(
    ("places", "category"),
    [
        ([SCHEDULER], "engine-bug"),
        ([SCHEDULER, "torch/nn/modules/linear.py:forward"], "engine-bug"),
        ([LOADER, "sglang/srt/layers/linear.py:narrow"], "weight-load"),
        (
            ["sglang/srt/model_loader/loader.py:load_model", "sglang/srt/a.py:__init__"],
            "engine-bug",
        ),
        (["sglang/srt/disaggregation/mooncake/conn.py:send", "zmq/a.py:send"], "kv-transfer"),
        (["sglang/srt/disaggregation/decode.py:event_loop", SCHEDULER], "engine-bug"),
        ([SCHEDULER, "flashinfer/decode.py:plan"], "kernel-error"),
        ([SCHEDULER, "acme/plugin.py:hook"], "unknown"),
        (["mooncake/test/sglang/python/sglang/srt/a.py:f"], "engine-bug"),
        (["nvshmem/kernels/plot.py:f"], "unknown"),
        (["sglang/test/test_utils.py:run"], "unknown"),
        (["src/sglang/.venv/lib/python3.12/site-packages/acme/a.py:f"], "unknown"),
        (["runner/work/sglang/sglang/scripts/ci/a.py:f"], "unknown"),
    ],
)
def test_the_place_names_an_exception_and_leaves_its_fingerprint(places, category):
    found = diagnose(crash("KeyError: 7", *places))
    elsewhere = "acme/" + places[-1].rpartition("/")[2]
    assert found.category == category
    assert found.fingerprint == diagnose(crash("KeyError: 7", elsewhere)).fingerprint


@pytest.mark.parametrize(
    ("text", "category"),
    [
        (crash(OOM, LOADER), "gpu-oom"),
        (crash("AssertionError: the score of 0.5 is below the latency of 3"), "engine-bug"),
        ("AssertionError: 2 files are missing in /data/gsm8k/latency/", "unknown"),
        ("AssertionError: low_latency_mode needs 8 ranks", "unknown"),
        ("AssertionError: assert '--tp-size' in ['--dp-size']", "unknown"),
        (traceback("AssertionError: --tp-size is absent", "t/test_a.py:test_a"), "unknown"),
        ("ib_plugin.c:7 NCCL WARN NET/IB : Got completion from peer 10.0.0.2", "network-fault"),
        ("KeyError: 'nan_logits_found'", "unknown"),
        (traceback("KeyError: 1", LOADER) + "ValueError: the client gave up\n", "weight-load"),
    ],
    ids=range(9),
)
def test_words_count_only_where_they_are_the_message(text, category):
    assert diagnose(text).category == category


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (
            traceback("KeyError: 'a'")
            + "\nThe above exception was the direct cause of the following exception:\n\n"
            + traceback("RuntimeError: the adapter is not loaded"),
            "which led to RuntimeError: the adapter is not loaded",
        ),
        (
            traceback("CompilationError: at 12:8:\n" + "x = 1\n" * 20 + "ValueError('no fp8')"),
            "no fp8",
        ),
        (traceback("    ^^^^\nAssertionError").replace("step()", "assert a > 1"), "`assert a > 1`"),
        ("triton.runtime.errors.OutOfResources: too much", "too much"),
        ("a.cu:7: block: [0,0,0], thread: [0,0,0]\n  Assertion `i < n` failed.", "i < n"),
        (traceback("ExceptionGroup: unhandled errors") + traceback("KeyError: 2"), "KeyError: 2"),
        (traceback("    x,\n" * 40 + "socket.timeout"), "socket.timeout"),
        (
            "    def load_weights(self):\n>       a[1]\nE       KeyError: 1\n\nglm.py:7: KeyError",
            "the weights did not load: KeyError: 1 (glm.py:7 in load_weights)",
        ),
    ],
    ids=range(8),
)
def test_the_summary_gives_the_reason(text, reason):
    assert reason in diagnose(text).summary


@pytest.mark.parametrize("name", ["traceback", "error-record", "server-reply"])
def test_a_projects_signature_may_take_any_shipped_id(command, tmp_path, name):
    keys = {"id": name, "category": "bad-config", "source": "ours"}
    keys |= {"match": "licence gone", "example": "licence gone"}
    lines = ["[[signature]]", *(f'{key} = "{value}"' for key, value in keys.items())]
    (tmp_path / "own.toml").write_text("\n".join(lines))
    (tmp_path / "log").write_text(f"{HEALTH}licence gone")
    assert "bad-config" in command("diagnose", "--signatures", "own.toml", "log", code=1)


def test_another_ranks_frame_under_an_unknown_prefix_decides_nothing():
    stray = '[rank7]:   File "/venv/sglang/srt/a.py", line 7, in load_weights'
    assert diagnose(f"[decode-0] {stray}\n[decode-0] KeyError: 1").category == "unknown"


def test_advice_fits_the_program():
    def advice(*places):
        return diagnose(traceback(OOM, *places)).advice

    assert "Lower --mem-fraction-static" in advice(SCHEDULER)
    assert "Lower --gpu-memory-utilization" in advice("vllm/v1/worker.py:step")
    assert "--cuda-graph" not in advice("vllm/v1/worker.py:step")
    assert "--" not in advice("train.py:<module>")
    assert "NCCL" not in diagnose("RdmaTransport: No available RNIC").advice
    assert "NCCL_IB_HCA" in diagnose("NCCL WARN Call to ibv_reg_mr failed").advice


def test_the_flags_that_suit_any_program_are_in_use():
    texts = [text for each in [*SIGNATURES, *load_rules()] for text in as_list(each.advice)]
    assert set(OTHER_FLAGS) <= set(FLAG.findall(" ".join(texts)))


def test_a_secret_in_a_record_or_its_next_line_is_hidden():
    token = "hf_" + "a" * 34
    for text in (f"ERROR:root:sent {token}", traceback(f"probe.Refused:\nsent {token}")):
        found = diagnose(text)
        assert "sent" in found.summary
        assert token not in repr(found)


def test_leaving_out_the_keywords_of_a_flood_changes_no_verdict(monkeypatch):
    flood = (traceback("KeyError: 1") + BATCH) * 1500
    logs = [
        flood + crash("IndexError: 2"),
        LAUNCH + crash("KeyError: 1") + (LAUNCH + RECORD * 50) * 60 + TIMEOUT,
        "= test session starts =\n" + flood + "= 1 passed in 1s =\n" + crash(OOM),
    ]
    expected = [diagnose(log, chunk=1 << 15) for log in logs]
    for module in ("quota", "scanner"):
        monkeypatch.setattr(f"harness.diagnose.{module}.FLOOD", 10)
    assert [diagnose(log, chunk=1 << 15) for log in logs] == expected
