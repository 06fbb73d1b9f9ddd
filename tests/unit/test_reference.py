"""The manual against the code: its links, and the public names in its reference."""

import argparse
import re
from collections import defaultdict

import pytest

import harness
from harness.cli.main import make_parser
from harness.core.runner import Runner
from harness.ep.expert_parallel import ExpertParallel
from harness.runtime.options import RunOptions
from manual import PAGES, rows
from support import REPO


def options_by_command(parser, name=""):
    options = {flag for action in parser._actions for flag in action.option_strings}
    groups = [a for a in parser._actions if isinstance(a, argparse._SubParsersAction)]
    if not any(group.required for group in groups):
        yield name, options - {"-h", "--help"}
    for word, sub in (choice for group in groups for choice in group.choices.items()):
        yield from options_by_command(sub, f"{name} {word}".strip())


def public(value):
    return {name for name in dir(value) if not name.startswith("_")}


def test_every_command_and_option_is_listed_and_no_other():
    listed = defaultdict(set)
    for commands, options, _ in rows("reference.md", "Commands"):
        for name in re.findall(r"`([a-z]+(?: [a-z]+)?)\b", commands):
            listed[name] |= set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", commands + options))
    assert listed == dict(options_by_command(make_parser()))


def test_the_public_names_are_those_that_are_listed(scripted, tmp_path):
    members = {}
    for names, own, *_ in rows("reference.md", "Python"):
        first, *others = re.findall(r"`(\w+)`", names)
        members |= {first: set(re.findall(r"`(\w+)`", own))} | {name: set() for name in others}
    options = RunOptions(tmp_path, tmp_path, Runner(name="cpu", gpus=0), [], None, signatures=[])
    samples = {
        "Model": harness.Model("a/b"),
        "Variant": harness.Variant(),
        "Disaggregated": harness.Disaggregated(prefill=harness.Variant(), decode=harness.Variant()),
        "MTP": harness.MTP(),
        "Server": scripted.as_fixture(tmp_path),
        "ExpertParallel": ExpertParallel(options, tmp_path, None, print),
    }
    found = {name: public(samples[name]) if name in samples else set() for name in dir(harness)}
    assert members == found | {"checks": set(harness.checks.__all__)}


def test_every_variable_is_listed():
    source = "".join(path.read_text() for path in REPO.glob("harness/**/*.py"))
    between_our_processes = {"MOE_HARNESS_TREE", "MOE_HARNESS_BISECT_JOB", "MOE_HARNESS_SOLO"}
    between_our_processes.add("MOE_HARNESS_ROUTER_API_KEY")
    used = set(re.findall(r'"(MOE_HARNESS_\w+)"', source)) - between_our_processes
    assert {row[0].strip(" `") for row in rows("reference.md", "Variables")} == used


@pytest.mark.parametrize("page", PAGES)
def test_every_link_leads_somewhere(page):
    home = REPO / page if (REPO / page).exists() else REPO / "docs" / page
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page]):
        target = home.parent / file if file else home
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_every_path_of_the_project_that_is_named_exists():
    named = re.findall(r"`((?:benchmarks|scripts|tests|harness)/[\w./-]+)", "".join(PAGES.values()))
    assert len(named) > 20
    assert [path for path in named if not (REPO / path).exists()] == []
