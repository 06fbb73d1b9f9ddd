"""What must never change a verdict."""

import json
import re
import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.diagnose.keywords import keywords_of
from log_samples import EXPECTED, OOM, SIGNATURES, diagnose, real, verdict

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
