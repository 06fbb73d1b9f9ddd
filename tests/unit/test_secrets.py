"""The filter for secrets: what it hides, and what it leaves readable."""

import html
import json
import shlex
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.core import secrets
from harness.core.secret_stream import SecretStream
from harness.core.secrets import hide, hide_within

KEY = "Zx81Qp0mV7"


@pytest.mark.parametrize(
    ("name", "value", "hidden"),
    [
        ("HF_TOKEN", "hf_abcdef", "<hidden>"),
        ("HF_TOKEN_2", "hf_abcdef", "<hidden>"),
        ("GITHUB_TOKEN_READONLY", KEY, "<hidden>"),
        ("AWS_SECRET_ACCESS_KEY", "abcdef", "<hidden>"),
        ("OPENAI_KEY", "abcdef", "<hidden>"),
        ("SLACK_WEBHOOK_URL", "https://example.com/a/b", "<hidden>"),
        ("PGPASSWORD", "abcdef", "<hidden>"),
        ("SSHPASS", "abcdef", "<hidden>"),
        ("CI_JOB_JWT", "abcdef", "<hidden>"),
        ("MYSQL_PWD", "abcdef", "<hidden>"),
        ("--api-key", "abcdef", "<hidden>"),
        ("--api-key", "123456", "<hidden>"),
        ("--wandb-key", KEY, "<hidden>"),
        ("PIP_INDEX_URL", "https://me:p@ss@example.com/x", "https://<hidden>@example.com/x"),
        *(
            (name, value, value)
            for name, value in [
                ("--max-total-tokens", "32768"),
                ("SGLANG_MAX_TOKEN_NUM", "32768"),
                ("TOKENIZERS_PARALLELISM", "false"),
                ("HF_TOKEN_PATH", "/run/token"),
                ("PWD", "/no/such/folder"),
                ("--metric-key", "accuracy"),
                ("--score-key", "gsm8k_accuracy"),
                ("--speculative-token-map", "maps/hot_ids.pt"),
                ("--eos-token", "END_OF_TURN"),
                ("--hicache-storage-key-scheme", "rank-suffix"),
                ("--kt-max-deferred-experts-per-token", "2048"),
            ]
        ),
    ],
)
def test_what_counts_as_a_secret(name, value, hidden):
    secrets.learn({name: value})
    assert hide(value) == hidden


@pytest.mark.parametrize(
    "text",
    [
        f"https://example.com/x?token={KEY}",
        f"https://example.com/x?a=1&X-Amz-Signature={KEY}&b=2",
        f"https://ci:{KEY}@example.com/",
        f"https://{KEY}@example.com/",
        f"curl -u ci:{KEY} example.com",
        f"['curl', '--user', 'ci:{KEY}']",
        f"Authorization: Basic {KEY}==",
        f"curl -H 'authorization: token {KEY}'",
        f"X-Api-Key: {KEY}",
        f"Authorization: ApiKey {KEY}",
        f"[('Authorization', 'Basic {KEY}'), (b'x-api-key', b'{KEY}')]",
        f'{{"api_keys": ["{KEY}", "{KEY}2"]}}',
        f'{{"name": "HF_TOKEN", "value": "{KEY}"}}',
        f"https://ci:ab/{KEY}@example.com/?jwt={KEY}",
        f"Uid=sa;Pwd={KEY};",
        f"\x1b[36mapi_key\x1b[0m=\x1b[35m{KEY}\x1b[0m",
        f"PRIVATE-TOKEN: {KEY}",
        f"Cookie: theme=dark; session={KEY}",
        f'{{"aws_secret_access_key": "{KEY}"}}',
        f'{{"outer":{{"accessToken":"{KEY} and more"}}}}',
        json.dumps(json.dumps({"password": f'a"{KEY}'})),
        f"{{'Authorization': 'Bearer {KEY}'}}",
        f"server_args=ServerArgs(port=1, api_key='{KEY}', tp_size=8)",
        f"sglang serve --api-key {KEY} --tp 8",
        f"['sglang', '--admin-api-key', '{KEY}']",
        f"export DB_PASSWORD={KEY}",
        f"password: {KEY}",
        f"logged in with hf_{KEY * 4}",
    ],
)
def test_a_secret_is_known_by_its_place(text):
    assert KEY not in (hidden := hide(text))
    assert hide(hidden) == hidden


@pytest.mark.parametrize(
    "text",
    [
        "python -u train.py --metric-key accuracy",
        "https://example.com:8080/x?revision=main&mail=a@b",
        "git clone ssh://git@example.com/a",
        "docker run -u 1000:1000 image",
        "Prefill batch, #new-token: 16384, #cached-token: 0, #token: 12345678, token usage: 0.01",
        "ServerArgs(api_key=None, tokenizer_path='a/b', speculative_token_map='m.pt')",
        "KeyError: '/psm_0a1b2c3d'",
        "Missing key: model.layers.0.weight",
        'Unexpected token: foo in {"token": "Paris", "eos_token": "</s>"}',
        "Invalid password: too short",
        "    client = Client(url, api_key=self.api_key, token=read_token())",
        "usage: serve [--api-key API_KEY]; --api-key is required; use --api-key=KEY",
        'curl -H "Authorization: Bearer $HF_TOKEN"',
        "Bearer authentication failed",
        "tests/test_api_key.py::TestPassword::test_rejects[token=Paris] FAILED",
        "secrets.py:12: in learn",
        "[METRIC] gsm8k_pass=1.2e-01 n_pass=12/20 auth=basic pass=dead_code_elimination",
        "expected_token=' Paris' actual_token=' London'",
        "serve --no-auth meta-llama/Llama-3.1-8B; login --password-stdin example.com",
    ],
)
def test_what_is_no_secret_stays_readable(text):
    secrets.learn_arguments(text.split())
    assert hide(text) == text


@given(st.text("ab1\\'\"é/&% <\t", min_size=1, max_size=6), st.sampled_from(["", "\n", " \r\n"]))
def test_a_value_is_hidden_in_any_quoting(middle, end):
    value = f"Qz{middle}Jx"
    secrets.learn({"DB_PASSWORD": value + end})
    for show in (str, repr, ascii, json.dumps, shlex.quote, quote, html.escape, str.encode):
        for text in (str(show(value)), repr(show(value)), str(show(value + end))):
            assert "Qz" not in hide(text)
            assert "Jx" not in hide(text)


def test_a_secret_that_pytest_shortened_is_hidden_too():
    secrets.learn({"MY_TOKEN": "0123456789abcdefghijklmnopqrstuvwxyz"})
    assert hide("'0123456789ab...nopqrstuvwxyz' == ''") == "'<hidden>...<hidden>' == ''"


def test_ids_that_differ_only_in_a_secret_stay_apart():
    ids = [secrets.hide_in_id(f"a.py::t[api_key={KEY}{n}]") for n in range(2)]
    assert len(set(ids)) == 2
    assert [secrets.hide_in_id(id) for id in ids] == ids
    assert KEY not in "".join(ids)


def test_only_the_secret_goes_from_a_list_of_settings():
    assert hide(f"api_key={KEY},model=a;tp=8") == "api_key=<hidden>,model=a;tp=8"


def test_a_weak_password_renames_nothing():
    secrets.learn({"PGPASSWORD": "test", "DB_PASSWORD": "passed"})
    record = {"id": "test/test_a.py::test_b[test]", "outcome": "passed", "message": "a test_b test"}
    record = hide_within(record)
    assert record.pop("id").startswith("test/test_a.py::test_b[<hidden>]")
    assert record == {
        "outcome": "passed",
        "message": "a test_b <hidden>",
    }


@given(st.lists(st.integers(1, 9), min_size=120, max_size=120), st.booleans())
def test_a_stream_hides_a_secret_however_it_is_split(sizes, pauses):
    secrets.learn_values(["s3cret"])
    text = "s3 s3cret!s3cret s3cs3cret https://ci:hunter@h/\n--api-key sesame ok\ns3c"
    stream, shown = SecretStream(), ""
    for size in sizes:
        piece, text = text[:size], text[size:]
        shown += stream.feed(piece) + (stream.flush() if pauses else "")
    assert (shown + stream.finish()).replace("<hidden>", "*") == (
        "s3 *!* s3c* https://*@h/\n--api-key * ok\ns3c"
    )


def test_a_key_that_has_shown_in_its_place_is_hidden_alone_too():
    stream = SecretStream()
    assert KEY not in stream.feed(f"api_key='{KEY}'\n") + stream.feed(f"bad key {KEY}\n")
