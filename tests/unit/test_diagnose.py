"""The real logs, and the traps that public reports show."""

import re

import pytest

from harness.diagnose.naming import load_rules
from harness.diagnose.ranks import RankLayout
from harness.diagnose.signature import (
    CATEGORIES,
    STRENGTH,
    as_list,
    check_signature,
)
from log_samples import EXPECTED, OOM, SIGNATURES, diagnose, real, rules, verdict
from support import LOGS

CLOSED = "RuntimeError: [gloo/transport/tcp/pair.cc:547] Connection closed by peer [{}]:3854"
LAUNCH = "server_args=ServerArgs(model_path='a/b', mem_fraction_static=0.9, tp_size=8, dp_size=1)"
READY = "The server is fired up and ready to roll!"
VLLM_STOPS = "[shutdown] API server: shutdown triggered"
OPTIONAL_IMPORT = (
    "WARNING:root:using eager attention\nTraceback (most recent call last):\n"
    '  File "job.py", line 7, in {}\n'
    "ModuleNotFoundError: No module named 'flash_attn'"
)
TIMEOUT = (
    "[Rank {}] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=9, OpType=ALLREDUCE)"
)


def crash(error, label="DP3 TP3", time="10:00:05", function="forward"):
    return (
        f"[2026-05-01 {time} {label}] Scheduler hit an exception: "
        "Traceback (most recent call last):\n"
        f'  File "/sgl/model.py", line 7, in {function}\n    step()\n{error}\n'
    )


@pytest.mark.parametrize(("name", "category"), EXPECTED.items())
def test_real_logs(name, category):
    assert diagnose(real(name)).category == category


@pytest.mark.parametrize(
    ("name", "rank", "reporter"),
    [
        ("cpu-1.0.1-rank-killed.log", 1, "TP0"),
        ("cpu-1.0.1-rank-stopped.log", None, "TP0"),
        ("h200-nccl-rank1-never-joins.log", 1, "rank 0"),
    ],
)
def test_a_rank_that_only_reported_is_not_blamed(name, rank, reporter):
    found = diagnose(real(name))
    assert (found.rank, found.reported_by) == (rank, [reporter])


def test_a_launcher_that_clears_up_before_it_raises_has_still_failed():
    clears_up = "kill_process_tree called: parent_pid=7, include_parent=False, pid=7\n"
    raises = 'Traceback (most recent call last):\n  File "engine.py", line 7, in wait\n'
    raises += "RuntimeError: Rank 1 scheduler died during initialization (exit code: -9).\n"
    assert verdict(f"{LAUNCH}\n{clears_up}{raises}")[:2] == ("rank-died", 1)

    its_doing = "Subprocess detokenizer (pid=9) crashed with exit code -9.\n"
    assert diagnose(f"{LAUNCH}\n{clears_up}{its_doing}").category == "none"
    assert diagnose(f"{LAUNCH}\n{READY}\n{clears_up}{raises}").category == "none"


def test_evidence_gives_the_line_as_an_editor_counts_it():
    text = real("h200-0.5.17-fraction-0.98.log") + "padding\n" * 20000
    (quote,) = diagnose("filler\n" * 30000 + text, chunk=50000).evidence
    assert quote.line == 30167
    assert text.split("\n")[166].startswith(quote.text[:100])


@pytest.mark.parametrize("signature", SIGNATURES, ids=lambda signature: signature.id)
def test_each_signatures_example_gets_that_signature(signature):
    check_signature(signature, LOGS)
    for example in as_list(signature.example):
        assert diagnose(example).signature == (signature.id if signature.role in STRENGTH else None)


def test_every_category_has_a_signature_or_a_naming_rule():
    found = {s.category for s in SIGNATURES if s.role in STRENGTH}
    assert found | {rule.category for rule in load_rules()} == set(CATEGORIES)


@pytest.mark.parametrize(
    ("other", "category", "rank"),
    [
        (crash(OOM), "gpu-oom", 3),
        (crash("RuntimeError: CUDA error: uncorrectable ECC error encountered"), "gpu-hardware", 3),
        ("NVRM: Xid (PCI:0000:3b:00): 94, pid=77, Contained\n", "gpu-hardware", None),
        ("", "illegal-memory-access", None),
    ],
)
def test_a_bad_access_to_a_peer_blames_neither_its_reporter_nor_the_machine(other, category, rank):
    error = "CUDA error: Invalid access of peer GPU memory over nvlink or a hardware error"
    found = diagnose(f"{LAUNCH}\n{other}{crash(f'RuntimeError: {error}', 'DP0 TP0', '10:00:06')}")
    assert (found.category, found.rank, found.reported_by) == (category, rank, ["DP0 TP0"])


def test_an_oom_gives_its_rank_its_numbers_and_a_lower_fraction():
    survivors = crash(CLOSED.format("127.0.0.1"), "DP0 TP0", "10:00:04")
    found = diagnose(f"{LAUNCH}\n{survivors}{crash(OOM)}EOFError\n")

    assert (found.category, found.rank, found.rank_label) == ("gpu-oom", 3, "DP3 TP3")
    assert found.summary == (
        "asked for 6.38 GiB with 3.30 GiB free, of 178.35 GiB: torch.OutOfMemoryError: "
        "CUDA out of memory. Tried to allocate 6.38 GiB (model.py:7 in forward)"
    )
    assert found.facts["gpu"] == 3
    assert "Lower --mem-fraction-static" in found.advice
    assert "It was 0.9; try 0.86 or lower" in found.advice


@pytest.mark.parametrize(
    "layout",
    [
        "Tried to allocate 512.00 MiB. GPU 1 has a total capacty of 80.00 GiB "
        "of which 0 bytes is free.",
        "Tried to allocate 0.50 GiB (GPU 1; 80.00 GiB total capacity; "
        "7 GiB already allocated; 0 bytes free; 1 GiB cached)",
    ],
)
def test_older_oom_layouts(layout):
    facts = diagnose(f"RuntimeError: CUDA out of memory. {layout}").facts
    assert [facts[k] for k in ("requested_gib", "gpu", "total_gib", "free_gib")] == [0.5, 1, 80, 0]


@pytest.mark.parametrize(
    ("text", "category"),
    [
        # Boilerplate
        (
            "Exception: Capture cuda graph failed: shape mismatch\nPossible solutions:\n"
            "1. set --mem-fraction-static to a smaller value (e.g., 0.8 or 0.7)",
            "unknown",
        ),
        (
            "RuntimeError: CUDA error: an illegal memory access was encountered\n"
            "Compile with `TORCH_USE_CUDA_DSA` to enable device-side assertions.",
            "illegal-memory-access",
        ),
        (
            "[Rank 2] Process group watchdog thread terminated with exception: CUDA error: "
            "uncorrectable ECC error encountered",
            "gpu-hardware",
        ),
        # The four meanings of "out of memory", and two of "no space"
        (
            "ray.exceptions.OutOfMemoryError: Task was killed due to the node running low",
            "host-oom",
        ),
        (
            crash("RuntimeError: Decode out of memory. Try to lower your batch size."),
            "kv-pool-too-small",
        ),
        ("Decode out of memory happened. #retracted_reqs: 2", "none"),
        ("NCCL WARN Call to posix_fallocate failed : No space left on device", "shm-exhausted"),
        # Alarms in healthy logs
        ("NCCL INFO NET/Plugin: Could not find: libnccl-net.so\ndlvsym failed on mlx5dv_x", "none"),
        ("transport.cpp:282: init failed for transport: IBGDA", "none"),
        (
            f"WARNING 05-01 10:00:00 autotune failed\n{crash(OOM).partition('exception: ')[2]}",
            "none",
        ),
        (f"{LAUNCH}\nImportError: libfoo.so\n{READY}", "none"),
        (f"SIGTERM received. signum=None\n{crash(CLOSED.format('127.0.0.1'))}", "none"),
        (f"[moe-harness] stopping every process\n{crash('KeyError: 1')}", "none"),
        ("Port 30001 is already in use, trying 30002", "none"),
        ("[W socket.cpp:436] failed to bind (errno: 98 - Address already in use).", "none"),
        ("Xid (PCI:0000:3b:00): 145, RLW_RXPIPE Nonfatal XC0 i0 Link 13", "none"),
        ("ibgda.cpp:1385: NULL value cannot allocate mlx5dv_devx_uar", "none"),
        ("SGLANG_K3_GEMM_AR requires SM100+; disabled.", "none"),
        ("Worker VllmWorkerProcess pid 7 died, exit code: -15", "none"),
        ("Decode transfer failed for request rank=0: Aborted by AbortReq.", "none"),
        ("RuntimeError: No valid triton configs. OutOfMemoryError: out of resource", "none"),
        ("[rank0]:No valid triton configs. OutOfMemoryError: out of resource", "none"),
        (f"{VLLM_STOPS}\nEngineDeadError: EngineCore encountered an issue.", "none"),
        ("SIGTERM received. signum=None\n  what():  map::at", "none"),
        ("[W socket.cpp:697] (errno: 97 - Address family not supported by protocol).", "none"),
        (OPTIONAL_IMPORT.format("load_kernels"), "none"),
        # ... and the same words where they matter
        (f"EngineDeadError: EngineCore encountered an issue.\n{VLLM_STOPS}", "rank-died"),
        (f"{VLLM_STOPS}\nvLLM API server version 0.10.0\nEngineDeadError", "rank-died"),
        (OPTIONAL_IMPORT.format("<module>"), "import-error"),
        ("n:7:9 [0] misc/socket.cc:9 NCCL WARN bind failed: Address already in use", "port-in-use"),
        ("Worker VllmWorkerProcess pid 7 died, exit code: -11", "rank-died"),
        ("InductorError: RuntimeError: No valid triton configs.", "jit-compile"),
        (f"ValueError: audio is not supported\n{crash(OOM)}", "gpu-oom"),
        # A warning excuses only its own message, and the traceback that it announces
        (f"WARNING:root:no flash_attn\n{crash(OOM).partition('exception: ')[2]}", "gpu-oom"),
        (f"[rank2]: {OOM}host:1:2 [0] NCCL INFO comm 0x1", "gpu-oom"),
        (f"host:1:2 [0] NCCL INFO comm 0x1[rank2]: {OOM}", "gpu-oom"),
        ("kill_process_tree called\nFAILED (errors=1)", "unknown"),
        ("AssertionError: got 500 from /v1/score", "unknown"),
        # A ready line does not absolve a fatal error, nor an earlier launch
        (f"{LAUNCH}\nOSError: [Errno 98] Address already in use\n{READY}", "port-in-use"),
        (f"{LAUNCH}\nImportError: libfoo.so\n{LAUNCH}\n{READY}", "import-error"),
        # A number as the error, and -9
        ("max_total_num_tokens=-5120, chunked_prefill_size=8192", "kv-pool-too-small"),
        ("Exception: Server process exited with code -9.", "unknown"),
        # Survivors
        (crash(CLOSED.format("10.0.0.2")), "network-fault"),
        (crash(CLOSED.format("10.0.0.2"), "TP0") + crash("KeyError: 'w'", "TP1"), "unknown"),
        (
            "DeepEP timeout check failed: rank = 1\n"
            + crash("RuntimeError: CUDA error: unspecified launch failure"),
            "ep-timeout",
        ),
        (crash("KeyError: 'w'") + TIMEOUT.format(0), "unknown"),
        (
            TIMEOUT.format(0) + "\nfailed (exitcode: -6) local_rank: 0 (pid: 1)",
            "collective-timeout",
        ),
    ],
    ids=lambda value: value[:40],
)
def test_traps(text, category):
    assert diagnose(text).category == category


@pytest.mark.parametrize(
    ("text", "category", "advice"),
    [
        (
            "[team_internal.cpp:1421] cuda failed with an illegal memory access was encountered",
            "rdma-setup",
            "Unset NVSHMEM_IBGDA_ENABLE_MULTI_PORT",
        ),
        (
            "NCCL INFO dlvsym failed on mlx5dv_reg_dmabuf_mr\n"
            "RuntimeError: Assertion (nccl.cu:87): ginType != NCCL_GIN_TYPE_NONE",
            "rdma-setup",
            "EP_DISABLE_GIN=1.*NCCL_IB_MERGE_NICS=0.*MLX5_1.25",
        ),
        (f"Driver Version: 535.129.03\n{TIMEOUT.format(0)}", "collective-timeout", "mscclpp#260"),
        ("EP_DISABLE_GIN=1\nDeepEP Gin barrier timeout, tag: 1", "ep-timeout", "DeepEP#680"),
    ],
    ids=range(4),
)
def test_known_bad_hosts(text, category, advice):
    found = diagnose(text)
    assert found.category == category
    assert re.search(advice, found.advice)


@pytest.mark.parametrize(
    ("source", "error", "category"),
    [
        ('self.assertGreater(metrics["score"], 90)', "71.2 not greater than 90", "accuracy"),
        ("self.assertGreaterEqual(acc, 90)", "71 not greater than or equal to 90", "accuracy"),
        ("self.assertLess(ttft, 0.5)", "0.7 not less than 0.5", "performance"),
        ("self.assertGreater(speedup, 0.9)", "0.7 not greater than 0.9", "performance"),
        ("assert matches > 70", "assert 68 > 70", "accuracy"),
        ("assert throughput >= 900", "assert 812.5 >= 900", "performance"),
        ("assert len(replies) > 2", "assert 1 > 2", "unknown"),
    ],
)
@pytest.mark.parametrize(
    "layout",
    [
        'File "/accuracy/test_a.py", line 7, in test_a\n    {}\nAssertionError: {}',
        'File "/accuracy/test_a.py", line 7, in test_a\n    {}\n'
        'File "/speed/unittest/case.py", line 9, in assertLess\n    self.fail(text)\n'
        'File "/speed/unittest/case.py", line 3, in fail\n    raise failure\nAssertionError: {}',
        "test_a.py:7: in test_a\n    {}\nE   AssertionError: {}",
        "        latency, score = run()\n>       {}\nE       AssertionError: {}",
    ],
    ids=["unittest", "unittest-retried", "pytest-short", "pytest-long"],
)
def test_the_source_line_says_what_was_compared(layout, source, error, category):
    assert diagnose(layout.format(source, error)).category == category


def test_an_xid_that_may_be_survived_is_not_fatal():
    assert not any(s.fatal for s in rules().findings.matching("Xid (GPU 0): 145,"))
    assert any(s.fatal for s in rules().findings.matching("Xid (GPU 0): 79,"))


def test_among_several_logs_the_earliest_cause_wins():
    late, early = crash(OOM, "TP1", "10:00:09"), crash(OOM, "TP6", "10:00:02")
    found = diagnose(crash(CLOSED.format("10.0.0.2"), "TP0", "10:00:01"), late, early)
    assert (found.rank, found.evidence[0].source) == (6, "log2")


def test_torch_multiprocessing_names_its_rank():
    traceback = crash(OOM).partition("exception: ")[2]
    text = f"-- Process 1 terminated with the following error:\n{traceback}"
    assert verdict(text)[:2] == ("gpu-oom", 1)


@pytest.mark.parametrize("prefix", ["[RANK 7]", "(VllmWorker TP7 pid=9)", "(Worker_TP7_EP7 pid=9)"])
def test_other_rank_prefixes(prefix):
    assert verdict(f"{prefix} {OOM}")[:2] == ("gpu-oom", 7)


def test_a_variants_name_is_no_rank():
    assert verdict(f"FAILED test_glm.py::test_gsm8k[TP8] - {OOM}")[:2] == ("gpu-oom", None)


def test_a_rank_that_lost_the_store_is_not_blamed():
    text = "[rank0]: DistBackendError: retrieving from [3] via c10d key-value store by key '0'"
    assert verdict(text)[:2] == ("network-fault", None)


@pytest.mark.parametrize(
    ("error", "signature", "rank"),
    [
        ("map::at", "native-exception", 1),
        ("op.preamble.length <= op.nbytes. 400 vs 48", "collective-mismatch", None),
    ],
)
def test_a_native_exception_explains_the_abort_after_it(error, signature, rank):
    found = diagnose(
        f"terminate called after throwing an instance of 'E'\n  what():  {error}\n"
        f"[rank0]: {CLOSED.format('127.0.0.1')}\nfailed (exitcode: -6) local_rank: 1 (pid: 7)"
    )
    assert (found.signature, found.rank) == (signature, rank)


def test_torchruns_local_rank_becomes_global():
    text = "failed (exitcode: -9) local_rank: 2 (pid: 7)\n  rank      : 10 (local_rank: 2)"
    assert verdict(text)[:2] == ("rank-died", 10)


@pytest.mark.parametrize(
    ("layout", "label", "rank"),
    [
        (RankLayout(8, 1), "DP1 TP5 EP5", 5),
        (RankLayout(2, 4), "DP3 TP1", 7),
        (RankLayout(1, 2), "DP1", 1),
        (RankLayout(4, 1, pp=2), "PP1 TP1", 5),
        (RankLayout(), "DP3 TP3", 3),
        (RankLayout(), "DP1 TP0", None),
    ],
)
def test_global_ranks(layout, label, rank):
    assert layout.global_rank(label) == rank


def test_a_fingerprint_ignores_the_incidental_and_nothing_else():
    def fingerprint(*args, **options):
        return diagnose(crash(*args, **options)).fingerprint

    error = "ValueError: pid {} lost 0x{:x} in /tmp/{}/state at 10.0.0.{}"
    assert fingerprint(error.format(1, 2, "a", 3)) == fingerprint(
        error.format(977, 0xFEED, "b7", 40), "TP1", "23:59:59"
    )
    assert fingerprint(OOM) == fingerprint(OOM.replace("6.38", "7.00"), "TP7")
    unrelated = [
        fingerprint(OOM),
        fingerprint(OOM, function="load_weights"),
        *(fingerprint(f"KeyError: '{key}'") for key in ("gate", "bias")),
        *(fingerprint(f"ModuleNotFoundError: No module named '{m}'") for m in ("a", "b")),
        *(fingerprint(f"Xid (PCI:0): {xid}, pid=1") for xid in (48, 79)),
    ]
    assert len(set(unrelated)) == len(unrelated)
