import pytest

from harness.suites.sglang.takeover.reuse import was_changed_by_a_request


@pytest.mark.parametrize(
    ("request_line", "is_lasting"),
    [
        ("POST /generate", False),
        ("POST /v1/chat/completions", False),
        ("POST /start_profile", False),
        ("POST /freeze_gc", False),
        ("GET /server_info", False),
        ("POST /update_weights_from_disk", True),
        ("POST /load_lora_adapter", True),
        ("PUT /hicache/storage-backend", True),
    ],
)
def test_a_server_is_not_kept_after_a_request_that_lasts(tmp_path, request_line, is_lasting):
    (log := tmp_path / "log").write_text(f'INFO: 127.0.0.1:4 - "{request_line} HTTP/1.1" 200 OK')
    assert was_changed_by_a_request(log) == is_lasting
