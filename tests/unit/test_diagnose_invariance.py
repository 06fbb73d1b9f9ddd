"""What must never change a verdict."""

import json
import re
import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.diagnose.keywords import keywords_of
from log_samples import CASES, EXPECTED, OOM, SIGNATURES, diagnose, real, verdict

PREFIXES = [
    "",
    "2026-12-25T04:03:46.1234567Z ",
    "nightly\tRun tests\t2026-12-25T04:03:46.1234567Z ",
    "sglang-1  | ",
    "3: ",
    "[default0]:",
    "(RayWorkerWrapper pid=123, ip=10.0.0.7) ",
    "(EngineCore_DP0 pid=9) ERROR 12-25 04:03:46 [core.py:7] ",
]
HARMLESS = [
    '[2026-12-25 04:00:00] INFO:     127.0.0.1:1 - "POST /generate HTTP/1.1" 200 OK',
    "[2026-12-25 04:00:00 TP5] Ignore import error when loading x: No module named 'y'",
    "[2026-12-25 04:00:00 TP5] KV cache pool is full. Retract requests. #retracted_reqs: 1",
    "host:1:1 [0] NCCL INFO dlvsym failed on mlx5dv_reg_dmabuf_mr",
    "Loading shards:  50% 1/2\rLoading shards: 100% 2/2",
    "",
]
real_logs = st.sampled_from(sorted(EXPECTED)).map(real)


@given(real_logs, st.sampled_from(PREFIXES), st.sampled_from(["\n", "\r\n"]), st.booleans())
def test_prefixes_colours_and_line_ends_change_nothing(text, prefix, ending, is_coloured):
    lines = [prefix + line for line in text.split("\n")]
    if is_coloured:
        lines = [re.sub(r"(\w*Error|out of|\d+)", "\x1b[1;31m\\1\x1b[0m", line) for line in lines]
    assert verdict(ending.join(lines)) == verdict(text)


@given(real_logs, st.lists(st.tuples(st.floats(0, 1), st.sampled_from(HARMLESS)), max_size=40))
def test_harmless_lines_change_nothing(text, additions):
    lines = text.split("\n")
    for position, line in additions:
        lines.insert(int(position * len(lines)), line)
    assert verdict("\n".join(lines)) == verdict(text)


OTHER_RANKS = [
    "[2026-12-25 04:00:00 TP7] Init torch distributed ends. mem usage=1.20 GB",
    "[2026-12-25 04:00:00 TP7] Using FlashInfer for sampling",
    "[rank7]:[W1225 04:00:00.000000000 ProcessGroupNCCL.cpp:4561] using GPU 7 for a barrier",
    '[rank7]:   File "/opt/sglang/srt/model_loader/loader.py", line 7, in load_weights',
    "(Worker_TP7 pid=77) INFO 12-25 04:00:00 [cuda.py:7] Using FlashInfer",
    "host:1:1 [7] NCCL INFO Channel 00/0 : 7[7] -> 0[0] via P2P/CUMEM",
]
# Without its start, a frame or a warning could as well belong to the traceback after it.
CUT_LINES = [line for line in OTHER_RANKS if not line.startswith("[rank7]")]
UNKNOWN_PREFIXES = ["[decode-0] ", "node7: ", "Dec 25 04:03:46 node7 python3[77]: "]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
@settings(max_examples=12)
@given(
    prefix=st.sampled_from(PREFIXES[:-1] + UNKNOWN_PREFIXES),
    ending=st.sampled_from(["\n", "\r\n"]),
    is_coloured=st.booleans(),
    additions=st.lists(st.tuples(st.floats(0, 1), st.sampled_from(OTHER_RANKS)), max_size=6),
    cut_lines=st.lists(st.tuples(st.sampled_from(CUT_LINES), st.integers(0, 40)), max_size=2),
    width=st.integers(290, 400),
)
def test_mangling_a_case_keeps_its_verdict(
    case, prefix, ending, is_coloured, additions, cut_lines, width
):
    lines = [line[:width] for line in case["text"].splitlines()]
    for position, line in additions:
        lines.insert(int(position * len(lines)), line)
    # A log that was cut out of a longer one begins and ends within a line.
    lines = [line[at:] for line, at in cut_lines[:1]] + lines
    lines += [line[:at] for line, at in cut_lines[1:]]
    if is_coloured:
        lines = [re.sub(r"(ERROR|\w*Error|\d+)", "\x1b[1;31m\\1\x1b[0m", line) for line in lines]
    found, clean = diagnose(ending.join(prefix + line for line in lines)), diagnose(case["text"])
    assert (found.category, found.rank) == (clean.category, clean.rank)
    assert (case["quote"] or "") in found.summary


@given(real_logs, st.integers(500, 70000))
def test_the_size_of_reads_changes_nothing(text, chunk):
    text = "\x1b[0mfiller\r\n" * 9000 + text.replace("\n", "\r\n")
    assert diagnose(text, chunk=chunk) == diagnose(text)


@given(real_logs, st.integers(60, 200))
def test_hard_wrapping_keeps_the_category(text, width):
    wrapped = re.sub(f"(.{{{width}}})(?=.)", "\\1\n", text)
    assert diagnose(wrapped).category == diagnose(text).category


@pytest.mark.parametrize("at", range(24, 120, 5))
def test_one_break_in_a_message_loses_nothing(at):
    assert verdict(f"{OOM[:at]}\n{OOM[at:]}") == verdict(OOM)


def test_no_break_spaces_change_nothing():
    assert verdict(OOM.replace(" ", "\xa0"), chunk=7) == verdict(OOM)


def test_wrapping_at_spaces_and_glued_output():
    assert verdict(textwrap.fill(OOM, 36)) == verdict(OOM)
    assert verdict(f"Capturing:  50%\r 75% 3/4{OOM}") == verdict(OOM)


@given(
    st.data(),
    st.sampled_from([p for s in SIGNATURES for p in s.patterns if "(?<" not in p.pattern]),
)
def test_no_match_lacks_a_keyword(data, pattern):
    text = data.draw(st.from_regex(pattern, alphabet=st.characters(max_codepoint=126)))
    assert any(keyword.lower() in text.lower() for keyword in keywords_of(pattern.pattern))


def test_lines_that_end_in_a_bare_carriage_return_keep_their_ranks(command, tmp_path):
    lines = ["[2026-01-01 00:00:00 TP1] CUDA out of memory.", "[00:00:01 TP0] waiting", ""]
    (tmp_path / "log").write_bytes("\r".join(["[00:00:00 TP2] start", *lines]).encode())
    found = json.loads(command("diagnose", "--json", "log", code=1))
    assert (found["rank"], found["evidence"][0]["line"]) == (1, 2)
