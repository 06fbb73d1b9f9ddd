import pytest

pytestmark = [pytest.mark.engine, pytest.mark.slow]

FILE = """
    import unittest

    from sglang.test.ci.ci_register import register_cpu_ci

    register_cpu_ci(est_time=5, stage="base-a", runner_config="cpu")

    class TestIt(unittest.TestCase):
        def test_it(self):
            self.assertEqual(register_cpu_ci.__module__, "sglang.test.ci.ci_register")

    if __name__ == "__main__":
        unittest.main()
"""


def test_a_file_that_imports_sglang_gets_the_cpu_engine(project):
    project.write("test/registered/test_it.py", FILE)
    output = project.run("run", "--hw", "cpu", "--suite", "base-a-test-cpu").stdout
    assert "Ran 1 test" in output
    assert "Test Summary: 1/1 passed" in output
