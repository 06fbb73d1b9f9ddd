"""Which classes expect to be given `self.server`."""

import textwrap

import pytest

from harness.suites.plugin.server_attribute import expects_server

PRELUDE = """
import functools, unittest
from unittest import mock

def bare_decorator(function):
    return lambda *args: function(*args)

def start_own(cls):
    cls.server = 1
"""
READS = "\ndef test(self): self.server.info()"


def expects(members):
    names = {"__name__": "a_test_file"}
    exec(f"{PRELUDE}\nclass Base:\n{textwrap.indent(members, '    ')}", names)
    exec("class Case(Base, unittest.TestCase): pass", names)
    return expects_server(names["Case"])


@pytest.mark.parametrize(
    "members",
    [
        READS,
        "server: object" + READS,
        "client = mock.MagicMock()" + READS,
        "def test(case): print(case, case.server)",
        "def test(self): return [lambda: self.server for _ in 'ab']",
        "@classmethod\ndef setUpClass(cls): cls.url = cls.server.url",
        "@property\ndef url(self): return self.server.url",
        "@functools.cached_property\ndef url(self): return self.server.url",
        "@mock.patch('os.getcwd')\ndef test(self, patched): self.server.info()",
        "@unittest.skip('no')" + READS,
        "@bare_decorator" + READS,
    ],
)
def test_a_class_that_reads_the_attribute_expects_it(members):
    assert expects(members)


@pytest.mark.parametrize(
    "members",
    [
        "def test(self): pass  # self.server",
        "def test(self): self.settings.server",
        "def test(self): getattr(self, 'server', None)",
        "def test(self):\n    class Handler:\n        def get(self): self.server.stop()",
        "server = None" + READS,
        "def setUp(self): self.server = 1" + READS,
        "def setUp(self): type(self).server = 1" + READS,
        "def setUp(self): setattr(self, 'server', 1)" + READS,
        "@classmethod\ndef setUpClass(cls): start_own(cls)" + READS,
    ],
)
def test_a_class_with_no_server_or_its_own_does_not(members):
    assert not expects(members)
