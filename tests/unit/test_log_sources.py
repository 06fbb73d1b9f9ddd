"""`diagnose` from the command line, on logs as they arrive."""

import gzip
import io
import json
import lzma
import random
import sys
import zipfile

import pytest

from harness.cli.main import main
from harness.diagnose.sources import LogReader
from support import LOGS

PACKED = (LOGS / "h200-0.5.17-fraction-0.98.log.gz").read_bytes()
LOG = gzip.decompress(PACKED)
SIGNATURE = """
[[signature]]
id = "our-licence"
category = "bad-config"
match = 'licence (?P<detail>\\w+) expired'
advice = "Renew {detail}."
source = "our licence server"
example = "licence abc expired"
"""


def zipped(**members):
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(f"job/{name}.txt", content)
    return data.getvalue()


@pytest.fixture
def diagnose(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(content, *args, code=1):
        (tmp_path / "log").write_bytes(content)
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
        assert main(["diagnose", "--json", *args]) == code
        out, err = capsys.readouterr()
        return err if code == 2 else json.loads(out)

    return run


@pytest.mark.parametrize("source", ["log", "-", "."])
@pytest.mark.parametrize(
    "content",
    [
        LOG,
        PACKED,
        LOG.decode().encode("utf-16"),
        LOG.decode().encode("utf-16-be"),
        zipped(setup=b"all fine", picture=b"\x89PNG\0", test=PACKED),
        b"\0" * 9000 + LOG,
    ],
    ids=["plain", "gzip", "utf-16", "utf-16 without a mark", "zip", "truncated while open"],
)
def test_every_form_gives_one_verdict(diagnose, content, source):
    found = diagnose(content, source)
    assert (found["category"], found["facts"]["requested_gib"]) == ("gpu-oom", 0.1875)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_a_short_log_is_quoted_as_it_was_written(diagnose, encoding):
    line = "CUDA out of memory. ✓ 日本"
    (quote,) = diagnose(f"{line}\n".encode(encoding), "log")["evidence"]
    assert quote["text"] == line


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("start", ["█ loading", "────────", "加载 weights"])
def test_unmarked_utf16_may_begin_with_any_character(diagnose, start, encoding):
    content = f"{start}\n{LOG.decode()}".encode(encoding)
    assert diagnose(content, "log")["category"] == "gpu-oom"


def test_colours_do_not_make_a_log_utf16(diagnose):
    assert diagnose("\x1b[31m✗ CUDA out of memory.\n".encode(), "log")["category"] == "gpu-oom"


def test_utf16_may_be_cut_inside_a_character(diagnose):
    content = "CUDA out of memory.\nexiting".encode("utf-16")[:-1]
    assert diagnose(content, "log")["category"] == "gpu-oom"


def test_a_log_in_another_wide_encoding_is_refused_and_not_called_healthy(command, tmp_path):
    (tmp_path / "log").write_bytes(f"█ {LOG.decode()}".encode("utf-32-le"))
    assert "binary data, not a log" in command("diagnose", "log", code=2)


@pytest.mark.parametrize("start", [b"\x08\0\0\0", b"\0\0\0\x18", b"a\0b\0", b"\0a"])
def test_binary_data_that_begins_as_wide_text_would_is_refused(command, tmp_path, start):
    (tmp_path / "log").write_bytes(start + random.Random(0).randbytes(5000))
    assert "binary data, not a log" in command("diagnose", "log", code=2)


def test_a_byte_that_is_not_utf8_hides_no_failure(diagnose):
    assert diagnose(b"caf\xe9: CUDA out of memory.\n", "log")["category"] == "gpu-oom"


def test_a_cut_archive_is_read_as_far_as_it_goes(diagnose):
    found = diagnose(
        gzip.compress(LOG + random.Random(0).randbytes(5000).hex().encode())[:-999], "log"
    )
    assert (found["category"], found["notes"]) == (
        "gpu-oom",
        ["log is cut short; read what there is"],
    )


def test_a_file_that_is_left_out_is_named(diagnose, tmp_path):
    (tmp_path / "old.log.xz").write_bytes(lzma.compress(LOG))
    (note,) = diagnose(b"fine", ".", code=0)["notes"]
    assert note.startswith("left out old.log.xz")


def test_an_empty_log_is_no_clean_bill_of_health(command, tmp_path):
    (tmp_path / "log").touch()
    assert "nothing to diagnose: log is empty" in command("diagnose", "log", code=2)


def test_one_huge_line(diagnose):
    padding = b"x" * 5_000_000
    assert diagnose(padding, "log", code=0)["category"] == "none"
    (quote,) = diagnose(padding + b"CUDA out of memory." + padding, "log")["evidence"]
    assert "CUDA out of memory." in quote["text"]
    assert len(quote["text"]) <= 500


@pytest.mark.parametrize(
    ("content", "source", "cause"),
    [
        (random.Random(0).randbytes(9000), "log", "log: binary data"),
        (b"\0" * 9000, "log", "log: binary data"),
        (b"PK\x03\x04broken", "log", "log: File is not a zip file"),
        (b"\x1f\x8bbroken but long enough", "log", "log: "),
        (b"\x1f\x8b\x08", "log", "log: "),
        (zipped(), "log", "log: holds no log"),
        (b"", "x" * 300, "File name too long"),
        (b"", "missing", "missing: No such file"),
    ],
    ids=range(8),
)
def test_unreadable_input(diagnose, content, source, cause):
    (line,) = diagnose(content, source, code=2).splitlines()
    assert cause in line


def test_a_project_adds_signatures(diagnose, tmp_path):
    (tmp_path / "signatures").mkdir()
    (tmp_path / "signatures/ours.toml").write_text(SIGNATURE)
    found = diagnose(b"RuntimeError: licence gold expired", "log")
    assert (found["signature"], found["advice"]) == ("our-licence", "Renew gold.")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("bad-config", "bad-confg", "did you mean bad-config"),
        ("abc expired", "abc is fine", "does not match its example"),
        ("expired'", "(expired'", "bad pattern"),
        ("source =", "statement = '('\nsource =", "bad pattern"),
        ("expired'", r"expired|\d+'", "literal characters"),
        ('source = "our licence server"', "", "missing required field `source`"),
    ],
)
def test_a_bad_signature_is_refused(diagnose, tmp_path, old, new, cause):
    (tmp_path / "ours.toml").write_text(SIGNATURE.replace(old, new))
    message = diagnose(b"", "log", "--signatures=ours.toml", code=2)
    assert "ours.toml" in message
    assert cause in message


def test_a_runs_earlier_results_are_no_logs(tmp_path):
    for name in ("junit.xml.previous", "results.json.previous", "results.journal", "a.previous"):
        (tmp_path / name).write_text("RuntimeError: of another night\n")
    assert [name for name, _ in LogReader().logs([str(tmp_path)])] == [f"{tmp_path}/a.previous"]
