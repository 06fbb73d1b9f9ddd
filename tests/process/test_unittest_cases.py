"""A `unittest.TestCase` in a registered file gets all that a function gets."""

import json

import pytest

TWO = "Variant(), Variant(tp=2)"
HEADER = """
import json, os, unittest

def note(*words):
    with open("notes", "a") as file:
        print(*words, file=file)

def kill_server():
    os.kill(json.loads(Path("starts").read_text().splitlines()[-1])["pid"], 9)
"""
A_CLASS = """
class Generating:
    def test_mixin(self):
        checks.generates(self.server)

class TestFoo(Generating, unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.name = cls.server.variant.name
        note(cls.name, "up", bool(cls.server.generate("a").text))
        cls.addClassCleanup(lambda: note(cls.name, "clean", bool(cls.server.generate("a").text)))

    @classmethod
    def tearDownClass(cls):
        note(cls.name, "down", bool(cls.server.generate("a").text))

    def test_bar(self):
        self.assertEqual(self.server.variant.name, self.name)
        self.assertEqual(self._testMethodName, "test_bar")
"""
A_FUNCTION = "def test_function(server): checks.generates(server)\n"
FILE = "registered/test_a.py"


def notes(box):
    return (box.root / "notes").read_text().splitlines()


@pytest.mark.parametrize(
    ("program", "args", "function"),
    [
        ("moe-harness", ["run"], ""),
        ("moe-harness", ["run"], A_FUNCTION),
        ("pytest", ["registered", "-n2"], A_FUNCTION),
    ],
    ids=["alone", "with a function", "xdist"],
)
def test_a_class_is_set_up_once_for_each_variants_one_server(box, program, args, function):
    box.register(TWO, HEADER + A_CLASS + function)
    box.run(*args, program=program)

    assert list(box.outcomes().values()) == ["passed"] * (6 if function else 4)
    assert box.results()["test_bar[TP2]"]["id"] == f"{FILE}::TestFoo::test_bar[TP2]"
    assert box.results()["test_bar[TP2]"]["launch"] == f"{FILE}[TP2]"
    assert len(box.starts()) == 2
    for name in ("TP1", "TP2"):
        own = [line for line in notes(box) if line.startswith(name)]
        assert own == [f"{name} {step} True" for step in ("up", "down", "clean")]


@pytest.mark.parametrize(
    ("args", "names"),
    [
        ([f"{FILE}[TP2]"], {"test_bar[TP2]", "test_mixin[TP2]"}),
        ([f"{FILE}::TestFoo::test_bar[TP2]"], {"test_bar[TP2]"}),
        ([f"{FILE}::TestFoo::test_bar", "--variant=TP1"], {"test_bar[TP1]"}),
        (["-k", "mixin and TP2"], {"test_mixin[TP2]"}),
    ],
)
def test_selection(box, args, names):
    box.register(TWO, HEADER + A_CLASS)
    box.run("run", *args)
    assert (set(box.outcomes()), len(box.starts())) == (names, 1)


def test_list_and_partition_know_the_launches(box):
    box.register(TWO, HEADER + A_CLASS)
    listed = json.loads(box.run("list", "--json").stdout)["tests"]
    plan = json.loads(box.run("partition", "--size=2", "--json").stdout)

    assert listed[1]["items"] == [f"{FILE}::TestFoo::test_{n}[TP2]" for n in ("bar", "mixin")]
    assert sorted(p["tests"] for p in plan["partitions"]) == [[f"{FILE}[TP1]"], [f"{FILE}[TP2]"]]


def test_a_failed_start_fails_the_launch_and_is_what_failed_reruns(box):
    box.register("Variant(name='bad', args=['--fault=crash']), Variant()", HEADER + A_CLASS)
    box.run("run", code=1)

    failed = [r for r in box.results().values() if r["outcome"] == "failed"]
    assert [r["launch"] for r in failed] == [f"{FILE}[bad]"] * 2
    assert all("no such kernel" in r["details"] for r in failed)
    assert (len(box.starts()), len(notes(box))) == (2, 3)
    box.run("run", "--failed", "out", code=1)
    assert (len(box.starts()), len(notes(box))) == (3, 3)


def test_each_of_unittests_outcomes(box):
    body = """
class TestIt(unittest.TestCase):
    def test_skips(self): self.skipTest(self.server.variant.name)
    def test_one(self): self.assertEqual(1, 2)
    def test_other(self): self.assertEqual(len("a"), 2)
    def test_subtests_pass(self):
        with self.subTest(): self.skipTest("one part")
        with self.subTest(): pass
    def test_subtest_fails(self):
        for n in range(3):
            with self.subTest(n=n):
                note(n)
                self.assertNotEqual(n, 1)
    @unittest.expectedFailure
    def test_expected(self): self.fail()
    @unittest.expectedFailure
    def test_unexpected(self): pass

class TestBrokenSetUp(unittest.TestCase):
    @classmethod
    def setUpClass(cls): raise ValueError(cls.server.variant.name)
    def test_broken(self): pass

class TestAsync(unittest.IsolatedAsyncioTestCase):
    async def test_async(self): checks.generates(self.server)
"""
    box.register(body=HEADER + body)
    box.run("run", code=1)

    results = {name.removesuffix("[TP1]"): result for name, result in box.results().items()}
    assert {name: result["outcome"] for name, result in results.items()} == {
        "test_skips": "skipped",
        "test_one": "failed",
        "test_other": "failed",
        "test_subtests_pass": "passed",
        "test_subtest_fails": "failed",
        "test_expected": "skipped",
        "test_unexpected": "failed",
        "test_broken": "failed",
        "test_async": "passed",
    }
    assert results["test_skips"]["message"] == "TP1"
    assert results["test_broken"]["message"] == "ValueError: TP1"
    one, other = (results[name]["diagnosis"] for name in ("test_one", "test_other"))
    assert one["fingerprint"] != other["fingerprint"]
    assert notes(box)[:3] == ["0", "1", "2"]


def test_a_skip_decorator_starts_no_server(box):
    body = """
@unittest.skip("the class")
class TestAll(unittest.TestCase):
    def test_a(self): self.server.info()

class TestOne(unittest.TestCase):
    @unittest.skipIf(True, "the method")
    def test_b(self): self.server.info()
"""
    box.register(body=HEADER + body)
    box.run("run", code=5)

    messages = {name: result["message"] for name, result in box.results().items()}
    assert messages == {"test_a[TP1]": "the class", "test_b[TP1]": "the method"}
    assert box.starts() == []


def test_checks_record_their_metrics(box):
    body = """
class TestIt(unittest.TestCase):
    def test_speed(self): checks.throughput(self.server, batch_sizes=[1])

def test_function(server): checks.throughput(server, batch_sizes=[1])
"""
    box.register(body=HEADER + body)
    box.run("run")

    of_method, of_function = (result["metrics"] for result in box.results().values())
    assert of_method
    assert of_method.keys() == of_function.keys()


@pytest.mark.parametrize("order", ["pass", "items.reverse()"], ids=["at once", "late"])
def test_parity_is_judged_against_the_same_method(project, scripted, order):
    body = """
class TestIt(unittest.TestCase):
    def test_parity(self):
        samples = self.server._live.sample(["a"], 1)
        samples[0].prompt_logprobs[0] -= self.server.variant.name == "c"
        self.server._live.sample = lambda *args: samples
        checks.parity(self.server)
"""
    project.write("conftest.py", f"def pytest_collection_modifyitems(items): {order}")
    project.register(", ".join(f"Variant(name='{name}')" for name in "abc"), HEADER + body)
    project.run("run", "--runner=cpu", f"--server-url={scripted.url}", code=1)

    outcomes = [project.outcomes()[f"test_parity[{name}]"] for name in "abc"]
    assert outcomes == ["passed", "passed", "failed"]
    assert f"no parity with {FILE}[a]" in project.results()["test_parity[c]"]["message"]


def test_solo_mode_measures_a_file_of_classes(box):
    box.use_fake_solo_rank()
    box.register("Variant(tp=2)", HEADER + A_CLASS)
    box.run("run", "--solo", "--runner=8-gpu-h200", FAKE_GPUS="1")

    assert list(box.outcomes().items()) == [
        (f"test_{name}[TP2]", "passed") for name in ("memory_and_step_time", "bar", "mixin")
    ]
    assert len(box.starts()) == 1


def test_a_lost_server_ends_whatever_is_blocked_and_is_the_verdict(box):
    blocks = "kill_server(); time.sleep(600)"
    members = {
        "method": f"def test_method(self): {blocks}\n"
        "    def tearDown(self): note('torn down')\n"
        "    def test_next(self): note('ran on a lost server')",
        "set_up": f"@classmethod\n    def setUpClass(cls): {blocks}\n    def test_set_up(self): 0",
        "tear_down": f"@classmethod\n    def tearDownClass(cls): {blocks}\n"
        "    def test_tear_down(self): pass",
        "subtests": "def test_subtests(self):\n        kill_server()\n"
        "        for n in range(1000):\n"
        "            with self.subTest(n): note('subtest'); time.sleep(600)",
        "expected": f"@unittest.expectedFailure\n    def test_expected(self): {blocks}",
        "skips": "def test_skips(self): kill_server(); self.skipTest('no answer')",
    }
    for name, text in members.items():
        body = f"@pytest.mark.usefixtures('server')\nclass TestIt(unittest.TestCase):\n    {text}"
        box.register(name=f"test_{name}", body=HEADER + body)
    box.finish(box.start("run"), code=1, timeout_s=120)

    assert ["while serving" in r["message"] for r in box.results().values()] == [True] * 7
    assert notes(box) == ["torn down", "subtest"]
    assert box.held_leases() == []


def test_a_fixture_that_takes_the_server_opts_the_class_in(box):
    body = """
def url_of(case): return case.server.url

class TestAutouse(unittest.TestCase):
    @pytest.fixture(autouse=True)
    def keep(self, server): self.server = server
    def test_autouse(self): checks.generates(self.server)

@pytest.mark.usefixtures("server")
class TestMarked(unittest.TestCase):
    server = None
    def test_marked(self): self.assertIn("http", url_of(self))

class TestMethod(unittest.TestCase):
    @pytest.mark.usefixtures("server")
    def test_method(self): self.assertIn("http", url_of(self))
"""
    box.register(TWO, HEADER + body)
    box.run("run")

    names = ("autouse", "marked", "method")
    assert box.outcomes() == {f"test_{n}[TP{tp}]": "passed" for n in names for tp in (1, 2)}
    assert len(box.starts()) == 2


def test_a_class_with_no_server_or_its_own_keeps_its_id_and_starts_nothing(box):
    body = """
class TestPlain(unittest.TestCase):
    def test_plain(self): self.assertFalse(hasattr(self, "server"))

class TestOwn(unittest.TestCase):
    def setUp(self): self.server = "mine"
    def test_own(self): self.assertEqual(self.server, "mine")

@pytest.fixture(scope="class")
def mine(request): request.cls.server = "mine"

@pytest.mark.usefixtures("mine")
class TestFixture(unittest.TestCase):
    def test_fixture(self): self.assertEqual(self.server, "mine")
"""
    of_module = """
def setUpModule(): TestModule.server = "mine"

class TestModule(unittest.TestCase):
    def test_module(self): self.assertEqual(self.server, "mine")

@pytest.fixture
def server(): return "mine"

@pytest.mark.usefixtures("server")
class TestOverride(unittest.TestCase):
    def test_override(self): self.assertFalse(hasattr(self, "server"))
"""
    box.register(TWO, HEADER + body)
    box.register(TWO, HEADER + of_module, "test_b")
    box.run("run")

    names = ("plain", "own", "fixture", "module", "override")
    assert box.outcomes() == {f"test_{name}": "passed" for name in names}
    assert box.starts() == []


def test_a_class_that_was_not_given_the_server_is_told_how_to_ask(box):
    body = """
def url_of(case): return case.server.url

class TestIt(unittest.TestCase):
    def test_helper(self): url_of(self)
    def test_argument(self, server): pass
"""
    box.register(body=HEADER + body)
    box.run("run", code=1)

    assert '`@pytest.mark.usefixtures("server")`' in box.results()["test_helper"]["message"]
    assert "use `self.server`" in box.results()["test_argument"]["message"]


def test_a_file_that_forgot_to_register_is_refused(box):
    box.write(FILE, "from harness import checks, register\n" + HEADER + A_CLASS)
    assert "`server` needs `pytestmark = register(...)`" in box.refusal("run")
