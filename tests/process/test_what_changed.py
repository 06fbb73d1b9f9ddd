"""A green night and a red one, from the command line."""

import json
import shutil
import sys

from histories import REPOSITORY
from sglang_files import write_launching
from support import GENERATES

TEST = "test_generates[TP1]"
SERVES = """
class TestA(unittest.TestCase):
    def test_it(self):
        for args in {servers}:
            process = popen_launch_server("../model", other_args=args)
            try:
                generate()
            finally:
                kill_process_tree(process.pid)
"""


def in_run(number):
    return {"GITHUB_REPOSITORY": "o/r", "GITHUB_RUN_ID": str(number)}


def add_package(project, name, version):
    site = project.root / "site"
    shutil.rmtree(site, ignore_errors=True)
    (site / f"{name}-{version}.dist-info").mkdir(parents=True)
    return {"PYTHONPATH": f"{site}:{project.env['PYTHONPATH']}"}


def changes(project, *sides):
    found = json.loads(project.run("diff", *sides, "--json").stdout)
    return [(change["name"], change["role"]) for change in found["changes"]]


def test_a_new_failure_and_its_alert_say_what_changed_once_the_evidence_is_gone(box):
    secret = {"SGLANG_ADMIN_TOKEN": "sk-never-to-be-shown"}
    box.register()
    box.run("run", "--out=green", **add_package(box, "xgrammar", "0.1"), **in_run(1))
    box.run("history", "add", "--db=h", f"--commit={'a' * 40}", "--at=2026-04-01", "green")
    shutil.rmtree(box.root / "green")

    env = add_package(box, "xgrammar", "0.2") | secret | {"FAKE_FAULT": "crash"} | in_run(2)
    report = box.run("run", "--history=h", code=1, **env).stdout
    result = box.results()[TEST]
    assert [change["name"] for change in result["changes"]] == [*secret, "xgrammar", "FAKE_FAULT"]
    assert result["url"] == f"{REPOSITORY}/actions/runs/2"
    box.run("history", "add", "--db=h", f"--commit={'b' * 40}", "--at=2026-04-02", "out")
    for text in (
        report,
        box.run("report", "out", "--markdown=-").stdout,
        box.run(program="pytest", code=1, MOE_HARNESS_HISTORY="h", **env | in_run(3)).stdout,
        box.run("history", "trends", "--db=h", code=1).stdout,
    ):
        assert "package xgrammar: 0.1 -> 0.2" in text
        assert f"{REPOSITORY}/actions/runs/1" in text
        assert f"{REPOSITORY}/actions/runs/2" in text
        assert "never-to-be-shown" not in text
    assert box.results()[TEST]["is_known"]


def test_a_junit_file_without_its_evidence_is_added_with_a_warning(box):
    box.register()
    box.run("run")
    junit = shutil.copy(box.out / "junit.xml", box.root)
    assert "is gone" in box.run("history", "add", "--db=h", "--commit=c", junit).stderr
    assert "MOE_HARNESS_RUN_URL" in box.refusal("run", MOE_HARNESS_RUN_URL="ci/7")


def test_a_roles_flag_an_edited_config_and_a_held_gpu_are_named(box):
    def register(decode):
        box.register(
            f"Disaggregated(prefill=Variant(), decode=Variant({decode}), name='PD')", GENERATES
        )

    register("")
    box.run("run", "--out=green")
    register("args=['--page-size=64']")
    config = box.root / "model/config.json"
    config.write_text(config.read_text() + "\n")
    box.run("run", "--out=red")
    assert changes(box, "green", "red") == [("config.json", None), ("page_size", "decode")]

    box.write("runners/8-gpu-h200.toml", "release_timeout_s = 0.1")
    box.write("used_gib", "30")
    box.run("run", "--out=busy", code=3)
    assert changes(box, "green", "busy") == [("memory held by other processes", None)]


def test_each_server_of_one_of_sglangs_tests_is_held_to_the_one_in_its_place(box):
    def run(out, first, second, *more, **options):
        servers = [[f"--page-size={size}"] for size in (first, second)]
        file = write_launching(box.root, SERVES.format(servers=servers))
        return box.run("run", file, f"--out={out}", *more, **options).stdout

    box.env["MOE_HARNESS_ENGINE_PYTHON"] = sys.executable
    run("green", 1, 8)
    run("again", 1, 8)
    assert changes(box, "green", "again") == []
    run("red", 2, 16)
    assert changes(box, "green", "red") == [("page_size", None), ("page_size", "server 2")]

    box.run("history", "add", "--db=h", "--commit=c", "green")
    report = run("crashed", 1, 8, "--history=h", code=1, FAKE_FAULT="crash")
    assert "variable FAKE_FAULT" in report
    assert "flag page_size" not in report
