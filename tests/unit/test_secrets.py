import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.launch.supervisor import Log
from harness.spec.secrets import Secrets


@pytest.mark.parametrize(
    ("name", "value", "hidden"),
    [
        ("HF_TOKEN", "hf_abcdef", "<hidden>"),
        ("AWS_SECRET_ACCESS_KEY", "abcdef", "<hidden>"),
        ("PGPASSWORD", "abcdef", "<hidden>"),
        ("--api-key", "abcdef", "<hidden>"),
        ("--api-key", "123456", "<hidden>"),
        ("PIP_INDEX_URL", "https://me:p@ss@example.com/x", "https://<hidden>@example.com/x"),
        ("--max-total-tokens", "32768", "32768"),
        ("SGLANG_MAX_TOKEN_NUM", "32768", "32768"),
        ("TOKENIZERS_PARALLELISM", "false", "false"),
        ("HF_TOKEN_PATH", "/run/token", "/run/token"),
    ],
)
def test_what_counts_as_a_secret(name, value, hidden):
    assert Secrets.among({name: value}).hide(value) == hidden


def test_a_secret_that_pytest_shortened_is_hidden_too():
    secrets = Secrets.among({"MY_TOKEN": "0123456789abcdefghijklmnopqrstuvwxyz"})
    assert secrets.hide("'0123456789ab...nopqrstuvwxyz' == ''") == "'<hidden>...<hidden>' == ''"


@given(st.lists(st.integers(1, 9), min_size=40, max_size=40))
def test_a_log_hides_a_secret_however_the_reads_split_it(tmp_path_factory, sizes):
    path, text = tmp_path_factory.mktemp("log") / "log", b"s3 s3cret!s3cret s3cs3cret s3c"
    log = Log(str(path), ["s3cret"], "*")
    for size in sizes:
        chunk, text = text[:size], text[size:]
        log.write(chunk)
    os.close(log._fd)
    assert path.read_bytes() == b"s3 *!* s3c* s3c"
