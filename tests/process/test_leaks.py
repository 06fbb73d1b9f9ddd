"""No secret reaches the screen or any file under out/, in any command."""

import json
import sys

import pytest

from harness.core.secret_places import HIDDEN
from sglang_files import write_theirs

KEY = "Zx81Qp0mV7"
PRINTS_ARGUMENTS = "import sys; print(*sys.argv, sys.argv, sep='\\n'); sys.exit(1)"


def shown(project, *results):
    files = (path for path in project.out.rglob("*") if path.is_file())
    screen = (result.stdout + result.stderr for result in results)
    return "\n".join([*screen, *(path.read_text(errors="replace") for path in files)])


@pytest.mark.parametrize(
    ("name", "value", "expression"),
    [("HF_TOKEN", f"{KEY}\n", "value.strip() + ' '"), ("DB_PASSWORD", f"a\\{KEY}", "repr(value)")],
)
def test_a_variable_is_hidden_however_it_is_printed(project, name, value, expression):
    source = f"import os; value = os.environ['{name}']; raise ValueError({expression})"
    result = project.run("watch", "--", sys.executable, "-c", source, code=1, **{name: value})
    assert KEY not in shown(project, result)
    assert HIDDEN in result.stdout


@pytest.mark.parametrize(
    "arguments",
    [
        [f"https://example.com/x?token={KEY}"],
        [f"https://ci:{KEY}@example.com/"],
        ["-u", f"ci:{KEY}"],
        ["-H", f"Authorization: Basic {KEY}"],
        ["-H", f"X-Api-Key: {KEY}"],
    ],
    ids=lambda arguments: arguments[-1][:12],
)
def test_a_watched_commands_argument_is_hidden(project, arguments):
    source = f"print('{KEY[:4]}' + '{KEY[4:]}'); {PRINTS_ARGUMENTS}"
    result = project.run("watch", "--json", "--", sys.executable, "-c", source, *arguments, code=1)
    assert KEY not in shown(project, result)
    assert json.loads(result.stdout)["outcome"] == "failed"


def test_what_is_no_secret_stays_readable(project):
    plain = ["--metric-key", "accuracy", "--speculative-token-map=maps/hot_ids.pt"]
    plain += ["python", "-u", "train.py", "https://example.com/x?revision=main"]
    result = project.run("watch", "--", sys.executable, "-c", PRINTS_ARGUMENTS, *plain, code=1)
    assert HIDDEN not in shown(project, result)


def test_a_key_within_a_flags_json_is_hidden(box):
    flag = "--model-loader-extra-config=" + json.dumps({"aws_secret_access_key": KEY})
    box.register(f"Variant(args=[{flag!r}])", "def test_it(server): assert not server.variant.args")
    results = [box.run("run", code=1), box.run("run", "--dry-run"), box.run("audit", "--json")]
    results += [box.run("repro", "--dry-run", "--json", "out/registered/test_a/TP1")]
    assert KEY not in shown(box, *results)
    assert KEY in "".join(box.starts()[0]["argv"])


@pytest.mark.parametrize(
    "line",
    ["moe-harness run", "moe-harness run -n1", "moe-harness list", "pytest --junitxml=out/own.xml"],
)
def test_a_file_that_raises_at_import_shows_no_secret(box, line):
    box.register(body="import os\nraise RuntimeError('refused ' + os.environ['HF_TOKEN'])")
    program, *arguments = line.split()
    result = box.run(*arguments, program=program, code=2, HF_TOKEN=KEY)
    assert KEY not in shown(box, result)
    assert "RuntimeError: refused" in result.stdout + result.stderr


def test_a_tests_parameter_property_and_warning_show_no_secret(box):
    body = """
        import os, warnings
        @pytest.mark.parametrize("token", [os.environ["HF_TOKEN"]], ids=str)
        def test_named(token): assert False
        @pytest.mark.parametrize("token", [os.environ["HF_TOKEN"]])
        def test_it(server, token, record_property):
            record_property("sent", token), warnings.warn(token), print(token)
            assert token == ""
    """
    box.register(body=body)
    first = box.run(
        "--junitxml=out/own.xml", "-k", "test_it", program="pytest", code=1, HF_TOKEN=KEY
    )
    assert KEY not in shown(box, first)
    results = [box.run("run", *more, code=1, HF_TOKEN=KEY) for more in ([], ["--failed=out"])]
    assert KEY not in shown(box, *results, box.run("list", "--json", HF_TOKEN=KEY))


def test_a_test_that_prints_past_pytests_capture_shows_no_secret(box):
    body = f"""
        import os
        @pytest.mark.parametrize("api_key", ["{KEY}"[::-1]])
        def test_it(api_key): print(os.environ["DB_PASSWORD"], api_key)
    """
    box.register(body=body)
    text = shown(box, box.run("-sv", program="pytest", DB_PASSWORD=KEY))
    assert (KEY in text, KEY[::-1] in text, f"{HIDDEN} {HIDDEN}" in text) == (False, False, True)


@pytest.mark.parametrize("line", ["diagnose", "repro --dry-run"])
@pytest.mark.parametrize("form", [[], ["--json"]])
def test_a_quoted_line_of_a_log_is_filtered(box, line, form):
    # The second copy lies where a long quote is cut.
    error = f"RuntimeError: {KEY} was refused {'x' * 166} {KEY}"
    log = box.write("job.log", f"server_args=ServerArgs(model_path='./model')\n{error}\n")
    result = box.run(*line.split(), *form, log, code=int(line == "diagnose"), HF_TOKEN=KEY)
    assert KEY[:5] not in shown(box, result)
    assert f"{HIDDEN} was refused" in result.stdout


def test_a_key_that_their_file_holds_is_hidden(project):
    main = f"print('sglang serve --api-key {KEY}'); raise ValueError('bad key {KEY}')"
    result = project.run(
        "run", "--runner=cpu", write_theirs(project.root, "test_x.py", main=main), code=1
    )
    assert KEY not in shown(project, result)


def test_a_key_stays_hidden_in_the_reason_why_their_file_has_no_launch(project):
    main = f"print('sglang serve --api-key {KEY}'); raise ValueError('bad key {KEY}')"
    write_theirs(project.root, "test_x.py", main=main)
    for _ in ("discovered", "cached"):
        assert "ValueError: bad key <hidden>" in project.run("list", "--launches", "--json").stdout


def test_a_report_hides_what_was_not_known_when_it_was_stored(project):
    case = f'<testcase name="t"><failure message="refused {KEY}"/></testcase>'
    project.write("j.xml", f'<testsuite timestamp="2026-01-01">{case}</testsuite>')
    project.run("history", "add", "--db=h", "--commit=c", "--runner=r", "j.xml")
    result = project.run(
        "report", "--db=h", "--html=out/r.html", "--markdown=out/r.md", HF_TOKEN=KEY
    )
    assert KEY not in shown(project, result)
    assert "refused &lt;hidden&gt;" in (project.out / "r.html").read_text()
