"""The launches in SGLang's unchanged files: each runs alone, on a server that the harness runs."""

import json
import signal
import subprocess
import sys

import psutil
import pytest

from sglang_files import write_launching
from support import is_running, wait_until

VARIANTS = """
class TestGlm(unittest.TestCase):
    def test_all(self):
        run_combined_tests([
            ModelLaunchSettings("../model", 2, ["--with-ranks"], variant="TP2"),
            ModelLaunchSettings("../model", 4, ["--with-ranks", *{extra}], variant="TP4"),
            ModelLaunchSettings("../model", 8, ["--with-ranks"], variant="TP8"),
        ], self.check)

    def check(self, model):
        while os.path.exists(f"../hold-{{model.variant}}"):
            open("../holding", "w").close()
            time.sleep(0.05)
        generate()
"""
CLASSES = """
class Base:
    args, env = [], {{}}

    @classmethod
    def setUpClass(cls):
        cls.process = popen_launch_server("../model", other_args=cls.args, env=cls.env)

    @classmethod
    def tearDownClass(cls):
        kill_process_tree(cls.process.pid)

class TestA(Base, unittest.TestCase):
    args, env = ["--tp-size=2", "--with-ranks", *{extra}], {{"OWN": "1"}}

    def test_it(self):
        {body}

class TestB(Base, unittest.TestCase):
    def test_it(self):
        generate()
"""


@pytest.fixture(autouse=True)
def _python_with_psutil(box):
    box.env["MOE_HARNESS_ENGINE_PYTHON"] = sys.executable


def variants(box, *extra):
    return write_launching(box.root, VARIANTS.format(extra=list(extra)))


def classes(box, body="generate()", *extra):
    return write_launching(box.root, CLASSES.format(body=body, extra=list(extra)))


def outcomes(box):
    return {id.partition("[")[2][:-1]: outcome for id, outcome in box.outcomes().items()}


def quarantine_an_oom(box, id):
    entry = f'test = "{id}"\nrunners = ["8-gpu-h200"]\ncategory = "gpu-oom"\n'
    entry += 'reason = "r"\nlink = "https://example.com"\nexpires = 2999-01-01'
    box.write("quarantine.toml", f"format = 2\n[[quarantine]]\n{entry}")


def test_a_variant_runs_alone_on_one_server_with_its_own_metrics_and_evidence(box):
    file = variants(box)
    output = box.run("run", f"{file}[TP4]").stdout

    (start,) = box.starts()
    assert start["argv"][:5] == ["--model-path", "../model", "--tp-size", "4", "--with-ranks"]
    result = box.results()[f"{file}[TP4]"]
    assert result["metrics"] == {"output_throughput": 123.4, "accuracy": 0.95}
    evidence = box.out / result["attempt"]
    assert "Cache flushed" in (evidence / "server.log").read_text()
    assert {"nvml.csv", "host.json", "output.log"} <= {path.name for path in evidence.iterdir()}
    (case,) = box.junit()
    assert case.name.endswith("[TP4]")
    assert "Test Summary: 1/1 passed" in output
    assert not psutil.pid_exists(start["pid"])


def test_a_killed_rank_fails_only_its_launch_and_only_that_is_rerun(box):
    file = variants(box)
    hold = box.write("hold-TP4", "")
    process = box.start("run", file)
    wait_until((box.root / "holding").exists, 60)
    launcher = psutil.Process(box.starts()[-1]["pid"])
    next(p for p in launcher.children() if p.cmdline()[0].endswith("TP3")).kill()
    output = box.finish(process, code=1).stdout

    assert outcomes(box) == {"TP2": "passed", "TP4": "failed", "TP8": "passed"}
    diagnosis = box.results()[f"{file}[TP4]"]["diagnosis"]
    assert (diagnosis["category"], diagnosis["rank"]) == ("rank-died", 3)
    assert f"{file} ([TP4] rank-died" in output

    hold.unlink()
    box.run("run", "--failed=out")
    assert [start["argv"][3] for start in box.starts()] == ["2", "4", "8", "4"]
    assert box.results()[f"{file}[TP4]"]["flaky"]


def test_two_shards_cover_each_launch_once_and_the_files_history_goes_on(box, command):
    file = variants(box)
    for night in (1, 2, 3):
        stamp = f'timestamp="2026-01-0{night}"'
        case = f'<testcase name="t" time="900"><properties><property name="id" value="{file}"/>'
        box.write("old.xml", f"<testsuite {stamp}>{case}</properties></testcase></testsuite>")
        command("history", "add", "--db=h", f"--commit=c{night}", "--runner=8-gpu-h200", "old.xml")
    box.run("partition", "--runner=8-gpu-h200", "--size=2", "--history=h", "--out=plan.json")
    plan = json.loads((box.root / "plan.json").read_text())
    assert [shard["seconds"] for shard in plan["partitions"]] == [600, 300]

    for index in "01":
        box.run("run", "--plan=plan.json", f"--auto-partition-id={index}", f"--out={index}")
    command("merge", "0", "1", "--out=out")
    assert sorted(start["argv"][3] for start in box.starts()) == ["2", "4", "8"]
    assert outcomes(box) == dict.fromkeys(("TP2", "TP4", "TP8"), "passed")
    command("history", "add", "--db=h", "--commit=new", "out")
    assert json.loads(command("history", "trends", "--db=h", "--json"))["alerts"] == []


def test_an_empty_list_says_what_to_change(box):
    variants(box)
    assert "did you mean 8-gpu-h200?" in box.run("list", "--runner=8-gpu-h2000", code=5).stderr
    assert "add --launches" in box.run("list", "--variant=TP4", code=5).stderr


def test_a_plan_that_names_the_file_whole_still_runs(box):
    file = classes(box)
    shard = {"seconds": 1, "tests": [file]}
    plan = {"format": 1, "runner": "8-gpu-h200", "selection": {}, "partitions": [shard]}
    box.write("plan.json", json.dumps(plan))
    box.run("run", "--plan=plan.json", "--auto-partition-id=0")
    assert (box.outcomes(), len(box.starts())) == ({file: "passed"}, 2)


def test_a_start_that_runs_out_of_memory_is_named_at_once_and_not_repeated(box):
    file = variants(box, "--fault=crash-and-stay")
    quarantine_an_oom(box, f"{file}[TP4]")
    output = box.run("run", "--variant=TP4").stdout

    assert outcomes(box) == {"TP4": "quarantined"}
    assert len(box.starts()) == 1
    assert "gpu-oom during start-up" in output
    assert f"moe-harness tune '{file}[TP4]'" in output
    assert "same" in box.run("repro", f"{file}[TP4]", code=1).stdout


def test_the_server_gets_what_it_would_get_without_us_but_for_the_fraction(box):
    file = classes(box, "generate()", "--mem-fraction-static=0.5")
    box.write("runners/8-gpu-h200.toml", "args = ['--page-size=64']")
    box.run("run", f"{file}[TestA]", "--mem-fraction-static=0.7")
    text = (box.root / file).read_text()
    box.write(file, text.replace("env=cls.env", "env=cls.env, stdout=open('log', 'w')"))
    box.run("run", f"{file}[TestA]", "--mem-fraction-static=0.7")

    taken, child = box.starts()
    assert [attempt["launch"] for attempt in box.attempts()] == [f"{file}[TestA]"]
    assert "fired up" in (box.root / "test/log").read_text()
    assert taken["argv"] == child["argv"]
    assert taken["argv"][2:4] + taken["argv"][6:] == [
        *("--tp-size=2", "--with-ranks", "--mem-fraction-static", "0.7")
    ]
    assert taken["env"].keys() == child["env"].keys()
    assert taken["env"]["OWN"] == "1"


def test_tune_locks_a_launch_for_later_runs_and_shows_a_fixed_fractions_line(box):
    file = classes(box, "generate()", "--mem-fraction-static", "0.5")
    box.env["FAKE_FREE_GIB"] = "139"
    text = (box.root / file).read_text().replace('"--tp-size=2", "--with-ranks", ', "")
    box.write(file, text)
    tuned = json.loads(box.run("tune", file, "--json").stdout)["launches"]
    line = next(n for n, words in enumerate(text.splitlines(), 1) if "0.5" in words)
    assert f"at {file}:{line}: " in tuned[0]["notes"][-1]

    box.run("run", file)
    sources = [
        a["fraction"] for a in box.attempts() if a["url"].endswith(str(box.starts()[-1]["port"]))
    ]
    assert sources == [
        {"value": 0.5, "source": "test"},
        {"value": tuned[1]["fraction"], "source": "lock file"},
    ]
    assert box.starts()[-1]["argv"][-1] == str(tuned[1]["fraction"])


@pytest.mark.parametrize(
    "ending",
    [
        "import psutil; psutil.Process(self.process.pid).children()[0].kill(); time.sleep(2)",
        "os.kill(self.process.pid, signal.SIGKILL); assert self.process.wait(20) == -9",
        "self.process.terminate(); assert self.process.wait(20) == -15",
        "self.assertRaises(OSError, generate, 'die'); assert self.process.wait(20) == 1",
    ],
)
def test_a_test_that_ends_its_server_on_purpose_passes(box, ending):
    box.run("run", f"{classes(box, ending)}[TestA]")


def test_a_failed_assertion_is_not_blamed_on_the_teardown_that_follows(box):
    body = "self.addCleanup(os.kill, self.process.pid, 9); self.assertEqual(1, 2, 'own words')"
    file = classes(box, body)
    box.run("run", file, code=1)
    assert outcomes(box) == {"TestA": "failed", "TestB": "passed"}
    assert "own words" in box.results()[f"{file}[TestA]"]["message"]


def test_a_server_that_hangs_fails_its_launch_and_a_hung_test_is_still_ended(box):
    file = classes(box, "generate('freeze')")
    box.write(file, (box.root / file).read_text().replace("generate()", "time.sleep(600)"))
    box.run("run", file, "--stall=3", code=1)
    hung_server, hung_test = (result["message"] for result in box.results().values())
    assert hung_server.startswith("stall while serving")
    assert hung_test.startswith("stall: no progress")


def test_tests_that_discovery_did_not_see_or_that_need_no_server_still_run(box):
    body = """
        class TestOne(unittest.TestCase):
            def test_serves(self):
                kill_process_tree(popen_launch_server("../model").pid)

            def test_plain(self):
                print("plain has run")

        if os.environ.get("ONLY_FOR_REAL"):
            class TestUnseen(unittest.TestCase):
                def test_it(self):
                    self.fail("hidden has run")
    """
    file = write_launching(box.root, body)
    output = box.run("run", file, code=1, ONLY_FOR_REAL="1").stdout
    assert outcomes(box) == {"TestOne.test_serves": "passed", "other-tests": "failed"}
    assert "hidden has run" in output
    assert output.count("plain has run") == 1


def test_a_test_that_discovery_skips_stays_with_its_own_class(box):
    body = "self.skipTest('') if 'FOR_REAL' not in os.environ else self.fail('it has run')"
    text = CLASSES.format(body="generate()", extra=[]).removesuffix("generate()\n") + body
    file = write_launching(box.root, text)
    box.run("run", file, code=1, FOR_REAL="1")
    assert (outcomes(box), len(box.starts())) == ({"TestA": "passed", "TestB": "failed"}, 2)


TWICE = """
import psutil

class TestIt(unittest.TestCase):
    def test_it(self):
        open("config", "w").close()
        for _ in range(2):
            process = popen_launch_server("../model", other_args=["--config", "config"])
            kill_process_tree(process.pid)
            {between}
"""


@pytest.mark.parametrize(
    ("between", "starts"),
    [
        ("pass", 1),
        ("open('config', 'a').write('more')", 2),
        ("assert not psutil.pid_exists(process.pid)", 2),
    ],
)
def test_a_server_is_kept_only_where_its_test_could_not_tell(box, between, starts):
    box.run("run", write_launching(box.root, TWICE.format(between=between)))
    assert len(box.starts()) == starts


OWN_POPEN = """
import subprocess
from sglang.test.test_utils import PORT

COMMAND = f"python3 -m sglang.launch_server --model-path ../model --port {{PORT}} {flags}"

class TestIt(unittest.TestCase):
    def test_it(self):
        process = subprocess.Popen(COMMAND, shell=True)
        self.addCleanup(kill_process_tree, process.pid)
        self.assertIsInstance(process, subprocess.Popen)
        {body}
"""


@pytest.mark.parametrize(
    ("flags", "body"),
    [
        ("--fault=slow", "self.assertRaises(OSError, generate)"),
        ("--node-rank=x", "self.assertEqual(process.wait(30), 2)"),
    ],
)
def test_a_files_own_popen_behaves_as_it_would_without_us(box, flags, body):
    file = write_launching(box.root, OWN_POPEN.format(flags=flags, body=body))
    box.run("run", file, "--mem-fraction-static=0.5")
    assert [attempt["fraction"]["value"] for attempt in box.attempts()] == [0.5]


def test_a_file_that_waits_blindly_for_a_failed_start_is_ended(box):
    body = "while True: print(time.time(), flush=True); time.sleep(0.1)"
    file = write_launching(box.root, OWN_POPEN.format(flags="--fault=crash", body=body))
    box.run("run", file, "--stall=3", code=1)
    assert "during start-up" in box.results()[f"{file}[TestIt.test_it]"]["message"]


def test_the_quarantine_takes_the_id_of_one_of_a_parts_servers(box):
    body = """
        class TestIt(unittest.TestCase):
            def test_it(self):
                for args in ([], ["--fault=crash-and-stay"]):
                    kill_process_tree(popen_launch_server("../model", other_args=args).pid)
    """
    file = write_launching(box.root, body)
    quarantine_an_oom(box, f"{file}[TestIt.test_it+2]")
    box.run("run", file)
    assert outcomes(box) == {"TestIt.test_it": "quarantined"}


def test_prefill_and_decode_start_side_by_side_and_share_one_result(box):
    body = """
        import subprocess
        from sglang.test.test_utils import PORT

        class TestPd(unittest.TestCase):
            def test_it(self):
                command = ["python3", "-m", "sglang.launch_server", "--model-path=../model"]
                prefill = ["--disaggregation-mode=prefill", "--fault=slow"]
                waiting = subprocess.Popen([*command, *prefill, f"--port={int(PORT) - 1}"])
                popen_launch_server("../model", other_args=["--disaggregation-mode=decode"])
                generate()
                kill_process_tree(waiting.pid)
                generate()
    """
    file = write_launching(box.root, body)
    box.run("run", f"{file}[TestPd.test_it+decode]")
    assert outcomes(box) == {"TestPd.test_it": "passed"}
    states = {attempt["variant"]: attempt["state"] for attempt in box.attempts()}
    assert states == {"TestPd.test_it+prefill": "interrupted", "TestPd.test_it+decode": "stopped"}


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_harness_that_is_ended_leaves_no_server_and_no_lease(box, number):
    file = variants(box)
    box.write("hold-TP2", "")
    process = box.start("run", file)
    wait_until((box.root / "holding").exists, 60)
    family = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(number)
    process.communicate(timeout=60)
    wait_until(lambda: not any(map(is_running, family)))
    assert not box.held_leases()
    assert list(outcomes(box).values()) == ["error", "not-run", "not-run"]


def test_a_rehearsal_runs_our_checks_in_place_of_the_files(box):
    body = """
        class TestIt(unittest.TestCase):
            def test_it(self):
                variant = ModelLaunchSettings("deepseek-ai/DeepSeek-V3", 8, variant="TP8")
                run_combined_tests([variant], lambda model: 1 / 0)
    """
    file = write_launching(box.root, body)
    assert "--load-format dummy" in box.run("run", file, "--rehearse", "--dry-run").stdout
    assert (
        "in place of the file's assertions" in box.run("run", f"{file}[TP8]", "--rehearse").stdout
    )
    assert [attempt["mode"] for attempt in box.attempts()] == ["rehearsal"]


def test_bisect_takes_a_launchs_id(box):
    file = classes(box, "assert 'bad' not in open('../engine/state').read()")
    git = ["git", "-C", box.root / "engine", "-c", "user.name=a", "-c", "user.email=a@localhost"]
    for state in ("good", "bad"):
        box.write("engine/state", state)
        for args in (["init", "-q"], ["add", "."], ["commit", "-qm", f"Be {state}"]):
            subprocess.run([*git, *args], check=True)
    assert "Be bad" in box.run("bisect", f"{file}[TestA]", "--repo=engine", "--good=HEAD~").stdout


@pytest.mark.parametrize(
    ("selection", "outcome", "code"),
    [("test/registered", "skipped", 0), ("--suite=nightly-test-8-gpu-h200", "error", 3)],
)
def test_a_launch_too_large_for_this_machine_is_not_started(box, selection, outcome, code):
    classes(box)
    output = box.run("run", selection, code=code, FAKE_GPUS="1").stdout
    assert outcomes(box) == {"TestA": outcome, "TestB": "passed"}
    assert "needs 2 GPUs of 8-gpu-h200, and this is 1-gpu-h200 with 1; try --rehearse" in output
    assert len(box.starts()) == 1


@pytest.mark.parametrize("gpus", ["3", "0"], ids=["more than its profile", "on the CPU"])
def test_a_launch_that_can_run_on_another_runner_is_started(box, gpus):
    box.run("run", f"{classes(box)}[TestA]", FAKE_GPUS=gpus)
    assert outcomes(box) == {"TestA": "passed"}


def test_a_launch_that_was_too_large_is_no_pass_in_the_summary(box):
    done = box.run("run", f"{classes(box)}[TestA]", code=5, FAKE_GPUS="1")
    assert "Test Summary: 0/0 passed" in done.stdout
