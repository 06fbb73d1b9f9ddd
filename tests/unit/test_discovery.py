"""Find the launches in SGLang's files by running them against stand-ins."""

import json
import os
import subprocess
import sys

import pytest

from harness.engines.server_command import read_server_command
from harness.suites.sglang.discovery import trace
from sglang_files import ON_H200, add_library, write_launching, write_theirs

ON_B200 = ON_H200.replace("h200", "b200")
LAUNCHES = """
class TestIt(unittest.TestCase):
    def test_it(self):
        {before}
        popen_launch_server("org/model", other_args=[{args}])
"""


@pytest.fixture(autouse=True)
def _checkout(tmp_path):
    add_library(tmp_path)


@pytest.fixture
def listed(command):
    return lambda *args: json.loads(command("list", "--launches", "--json", *args))


def parts(listing):
    def selector(id):
        return id.partition("[")[2][:-1]

    return {selector(each["id"]): selector(each["part"]) for each in listing["launches"]}


def test_servers_that_threads_start_keep_their_order_and_their_test(listed, tmp_path):
    body = """
        import threading
        from concurrent.futures import ThreadPoolExecutor

        def start(model, work):
            sum(range(work))
            sorted(map(str, range(work)))
            popen_launch_server(model)

        class TestIt(unittest.TestCase):
            def test_a(self):
                threading.Thread(target=threading.Event().wait).start()
                threading.Thread(target=start, args=["slow", 50_000]).start()
                ThreadPoolExecutor().submit(start, "pooled", 20_000)

            def test_b(self):
                start("quick", 0)
    """
    write_launching(tmp_path, body)
    assert list(parts(listed())) == ["TestIt.test_a+slow", "TestIt.test_a+pooled", "TestIt.test_b"]


def test_a_file_for_two_runners_takes_the_registration_of_the_chosen_one(command, tmp_path):
    calls = f"{ON_H200}\n{ON_B200.replace('600', '900')}"
    write_launching(tmp_path, LAUNCHES.format(before="", args=""), call=calls)
    plan = json.loads(command("partition", "--runner=8-gpu-b200", "--size=1", "--json"))
    assert plan["partitions"][0]["seconds"] == 900


def test_a_file_that_is_opened_by_a_made_up_path_hides_no_launch(listed, tmp_path):
    before = "import hub; open(hub.download('data')).close()"
    write_launching(tmp_path, LAUNCHES.format(before=before, args="print('starting') or '--x'"))
    assert [launch["args"] for launch in listed()["launches"]] == [["--x"]]


def test_flags_and_variables_that_only_a_run_can_know_are_found(listed, tmp_path):
    body = """
        import torch
        from sglang.srt.utils import is_blackwell

        class Base:
            @classmethod
            def setUpClass(cls):
                torch.zeros(3).cuda()[0].nonsense(**torch.more)
                args = [f"--tp={torch.cuda.device_count() // 2}", "--dp", cls.dp, "--api-key=k3y"]
                popen_launch_server("org/model", other_args=args, env={"A": str(cls.dp)})

            def test_it(self):
                assert generate()["text"] == "Paris"

        class TestEverywhere(Base, unittest.TestCase):
            dp = 2

        @unittest.skipUnless(is_blackwell(), "needs FP4")
        class TestBlackwell(Base, unittest.TestCase):
            dp = 1
    """
    file = write_launching(tmp_path, body, call=f"{ON_H200}\n{ON_B200}")
    everywhere, blackwell = listed()["launches"]
    assert everywhere == {
        "id": f"{file}[TestEverywhere]",
        "file": file,
        "model": "org/model",
        "role": "plain",
        "args": ["--tp", "4", "--dp", "2"],
        "env": {"A": "2"},
        "gpus": 8,
        "variant": None,
        "part": everywhere["id"],
        "runners": ["8-gpu-h200", "8-gpu-b200"],
        "engine": False,
    }
    assert blackwell["runners"] == ["8-gpu-b200"]
    assert listed("--runner=8-gpu-h200")["launches"] == [everywhere]


def test_ids_are_unique_and_tests_that_need_each_other_stay_together(listed, tmp_path):
    body = """
        import sglang

        class TestVariants(unittest.TestCase):
            def test_a(self):
                run_combined_tests([ModelLaunchSettings("m", variant=n) for n in ("x", "y z")])

            def test_b(self):
                run_combined_tests([ModelLaunchSettings("n", variant="x")])

            def test_unnamed(self):
                run_combined_tests([ModelLaunchSettings("org/one"), ModelLaunchSettings("org/two")])

            def test_compares(self):
                both = [ModelLaunchSettings("m", n, variant=f"TP{n}") for n in (1, 2)]
                run_combined_tests(both)["results"]

        class TestLazy(unittest.TestCase):
            def test_first(self):
                type(self).engine = sglang.Engine(model_path="m", tp_size=2, off=False)

            def test_second(self):
                self.engine.generate()
    """
    write_launching(tmp_path, body)
    assert parts(listed()) == {
        "TestLazy": "TestLazy",
        "TestVariants.test_a+x": "TestVariants.test_a+x",
        "y_z": "y_z",
        "TestVariants.test_b+x": "TestVariants.test_b+x",
        "TP1": "TestVariants.test_compares",
        "TP2": "TestVariants.test_compares",
        "one": "one",
        "two": "two",
    }
    assert len(listed("--variant=x")["launches"]) == 2
    assert len(listed("test/registered/test_a.py[TestVariants]")["launches"]) == 7


TWO_CLASSES = """
from pathlib import Path

SCORES = {{"a": None}}

class Base:
    seen = {{}}

    def serve(self, model):
        kill_process_tree(popen_launch_server(model).pid)

class A(Base, unittest.TestCase):
    def test_it(self):
        self.serve("a")
        {first}

class B(Base, unittest.TestCase):
    def test_it(self):
        {second}
"""
CACHED = "Path('data').exists() or Path('data').write_text('1'); Path('data').read_text()"


@pytest.mark.parametrize(
    ("first", "second", "count"),
    [
        ("SCORES['a'] = 0.9", "self.serve('b')", 1),
        ("self.seen['a'] = 0.9", "self.serve('b')", 1),
        ("A.baseline = 0.9", "self.serve('b'); A.baseline", 1),
        ("Path('baseline').write_text('1')", "self.serve('b'); Path('baseline').exists()", 1),
        ("os.environ['X'] = '1'", "self.serve('b')", 1),
        ("popen_launch_server('left')", "generate()", 1),
        ("A.own = 0.9", "self.serve('b')", 2),
        ("os.environ['X'] = '1'", "os.environ['X'] = '1'; self.serve('b')", 2),
        (CACHED, f"self.serve('b'); {CACHED}", 2),
    ],
)
def test_classes_stay_together_only_if_one_needs_the_other(command, tmp_path, first, second, count):
    write_launching(tmp_path, TWO_CLASSES.format(first=first, second=second))
    (shard,) = json.loads(command("partition", "--size=1", "--json"))["partitions"]
    assert len(shard["tests"]) == count


def test_an_id_selects_only_its_own_launch_whatever_else_has_that_name(listed, tmp_path):
    body = """
        class T(unittest.TestCase):
            def test_it(self):
                run_combined_tests([ModelLaunchSettings("m", variant=n) for n in "TU"])
    """
    assert list(parts(listed(f"{write_launching(tmp_path, body)}[T]"))) == ["T"]


def test_an_answer_is_dropped_when_a_folder_that_it_listed_changes(listed, tmp_path):
    args = "*sorted(os.listdir(os.path.dirname(__file__) + '/flags'))"
    write_launching(tmp_path, LAUNCHES.format(before="", args=args))
    for count, name in enumerate(("--a", "--b"), start=1):
        (tmp_path / "test/registered/flags" / name).mkdir(parents=True)
        assert len(listed()["launches"][0]["args"]) == count


def test_a_fraction_is_refused_for_a_server_inside_a_shell_script(command, tmp_path):
    script = "python3 -m sglang.launch_server --model-path m >log"
    before = f"import subprocess; return subprocess.Popen({script!r}, shell=True)"
    write_launching(tmp_path, LAUNCHES.format(before=before, args=""))
    refusal = command("run", "--runner=cpu", "--mem-fraction-static=0.8", code=2)
    assert "inside a shell script" in refusal


def test_a_file_that_pytest_runs_is_one_part(listed, tmp_path):
    body = """
        import pytest

        @pytest.fixture(scope="module")
        def server():
            yield popen_launch_server("m")

        def test_one(server):
            popen_launch_server("n")
    """
    write_launching(tmp_path, body, main="raise SystemExit(pytest.main([__file__]))")
    assert parts(listed()) == {"test_one+m": "all", "test_one+n": "all"}


@pytest.mark.parametrize(
    "before",
    [
        "import queue; queue.Queue().get()",
        "while True: time.sleep(1)",
        "raise SystemExit",
    ],
)
def test_a_test_that_never_ends_does_not_hide_the_next(listed, tmp_path, before):
    body = LAUNCHES.format(before="pass", args="") + f"\n    def test_a(self):\n        {before}\n"
    write_launching(tmp_path, body)
    assert list(parts(listed())) == ["TestIt.test_it"]


@pytest.mark.parametrize(
    ("before", "reason"),
    [
        ("raise KeyError('gone')", "TestIt.test_it failed against the stand-ins: KeyError: 'gone'"),
        ("self.skipTest('no RDMA')", "TestIt.test_it was skipped: no RDMA"),
        ("return", "started no server"),
        ("os._exit(0)", "it ended its own process"),
        ("signal.signal(signal.SIGALRM, signal.SIG_IGN); signal.pause()", "no server after"),
    ],
)
def test_a_file_that_yields_nothing_says_why(command, tmp_path, monkeypatch, before, reason):
    if "pause" in before:
        monkeypatch.setattr(trace, "TIME_LIMIT_S", 2)
    file = write_launching(tmp_path, LAUNCHES.format(before=before, args=""))
    assert reason in " ".join(command("list", "--launches").split())
    assert command("run", "--dry-run", "--runner=cpu").endswith(f"{file} -f\n")


def test_discovery_reaches_no_process_no_secret_and_no_file(listed, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_secret")
    (kept := tmp_path / "kept").write_text("hf_secret")
    sleeper = [sys.executable, "-c", "input()"]
    with subprocess.Popen(sleeper, stdin=subprocess.PIPE) as bystander:
        attempts = [
            f"os.kill({bystander.pid}, 9)",
            f"kill_process_tree({bystander.pid})",
            f"os.system('kill -9 {bystander.pid}')",
            f"__import__('subprocess').run(['kill', '-9', '{bystander.pid}'])",
            f"__import__('posix').kill({bystander.pid}, 9)",
            f"__import__('_signal').pidfd_send_signal(os.pidfd_open({bystander.pid}), 9)",
            f"open({str(kept)!r}, 'w').write('x')",
            f"__import__('shutil').rmtree({str(tmp_path)!r})",
            f"__import__('posix').remove({str(kept)!r})",
            f"own = open({str(kept)!r}).read()",
            f"parents = open('/proc/{os.getpid()}/environ').read()",
        ]
        args = "'--seen', own, parents, os.environ.get('HF_TOKEN')"
        write_launching(tmp_path, LAUNCHES.format(before="; ".join(attempts), args=args))
        (launch,) = listed()["launches"]
        assert bystander.poll() is None
        bystander.communicate(b"\n")
    assert bystander.returncode == 0
    assert launch["args"] == ["--seen", "<unknown>", "<unknown>", "None"]
    assert kept.read_text() == "hf_secret"


def test_an_answer_is_kept_until_the_file_or_a_helper_that_it_read_changes(
    listed, tmp_path, monkeypatch
):
    (helper := tmp_path / "python/sglang/test/sizes.py").write_text("TP = 2")
    before = "from sglang.test.sizes import TP"
    write_launching(tmp_path, LAUNCHES.format(before=before, args="'--tp', TP"))
    first = listed()
    with monkeypatch.context() as patch:
        patch.delattr(trace.Tracer, "_run")
        assert listed() == first
    helper.write_text("TP = 4 ")
    assert listed()["launches"][0]["gpus"] == 4
    write_launching(tmp_path, LAUNCHES.format(before=before, args="'--tp', 2 * TP"))
    assert listed()["launches"][0]["gpus"] == 8


def test_a_wrong_id_or_option_is_refused_with_what_there_is(command, tmp_path):
    file = write_launching(tmp_path, LAUNCHES.format(before="", args=""))
    whole = write_theirs(tmp_path, "test_b.py")
    run = "run", "--runner=cpu"
    assert "choose from TestIt.test_it" in command(*run, f"{file}[TP8]", code=2)
    assert "names nothing that starts a server" in command(*run, f"{whole}[TP8]", code=2)
    assert "no test has the variant TP8" in command(*run, "--variant=TP8", code=5)
    assert "must be a number" in command(*run, file, "--mem-fraction-static=high", code=2)
    assert "runs whole" in command(*run, "--mem-fraction-static=0.8", code=2)


def test_prefetch_asks_for_each_model_and_draft_model(command, tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr(
        "harness.runtime.provision.weights.Weights.fetch",
        lambda weights, *args, **options: asked.append(weights.model.id),
    )
    args = "'--speculative-draft-model-path=org/draft'"
    file = write_launching(tmp_path, LAUNCHES.format(before="", args=args))
    command("prefetch", f"{file}[TestIt.test_it]")
    assert asked == ["org/model", "org/draft"]


@pytest.mark.parametrize("launches", [[], ["--launches"]])
def test_a_list_fits_the_terminal(command, tmp_path, monkeypatch, launches):
    monkeypatch.setenv("COLUMNS", "60")
    write_launching(tmp_path, LAUNCHES.format(before="", args="*['--a-long-flag'] * 20"))
    write_theirs(tmp_path, "test_b.py", f'register_cpu_ci(5, "s", disabled="{"words " * 40}")')
    lines = command("list", *launches).splitlines()
    assert max(map(len, lines)) <= 60
    assert any("test/registered/test_a.py" in line for line in lines)


@pytest.mark.parametrize(
    ("line", "facts"),
    [
        ("/bin/sglang serve m --tp=8 --dp 8 --enable-dp-attention", ("m", 8, "plain")),
        ("python -m sglang.launch_server --model m --tp 2 --pp 2 --dp 2 >log", ("m", 8, "plain")),
        (
            "nsys python -m sglang.launch_server --model-path m --tp 16 --nnodes 2",
            ("m", 8, "plain"),
        ),
        ("sglang serve --model m --disaggregation-mode=decode", ("m", 1, "decode")),
        ("python -m sglang_router.launch_router --mini-lb", (None, 0, "router")),
        ("python -m sglang.bench_one_batch_server --model m --tp 8", None),
        ("sglang serve --help", None),
    ],
)
def test_a_server_is_known_by_its_program(line, facts):
    command = read_server_command(line.split())
    assert (command and (command.model, command.gpus, command.role)) == facts
