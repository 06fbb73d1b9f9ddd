"""The plugin's entry point: its options, its marker and its fixtures.

Every pytest run in the environment imports this, so the rest is imported only when it is needed.
"""

import argparse
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING

import pytest

from harness.suites.plugin import MARKER, arguments
from harness.suites.plugin.collection_paths import paths_to_collect
from harness.suites.plugin.distribution import Distribution
from harness.suites.plugin.loader import Loader

if TYPE_CHECKING:
    from harness.ep.expert_parallel import ExpertParallel
    from harness.serving.server import Server

_FOR_OUR_OWN_SERVERS = (
    "--rehearse",
    "--solo",
    "--dry-run",
    "--keep-server",
    "--mem-fraction-static",
    "--free-gib",
)


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("moe-harness", "registered MoE tests")
    arguments.declare(group.addoption)
    group.addoption(
        "--registered-only",
        dest="moe_registered_only",
        action="store_true",
        help=argparse.SUPPRESS,  # set by the command, like the next
    )
    group.addoption(
        "--only-launch", dest="moe_only_launch", action="append", help=argparse.SUPPRESS
    )


def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    # Else pytest would load the conftest.py of the project's other tests, and need their imports.
    known = early_config.known_args_namespace
    known.file_or_dir = paths_to_collect(known, early_config.rootpath)


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, object, object]:
    option = config.option
    if option.moe_server_url:
        for flag in _FOR_OUR_OWN_SERVERS:
            if getattr(option, arguments.destination(flag)):
                raise pytest.UsageError(f"--server-url starts no server, so {flag} cannot apply")
    if option.moe_dry_run or option.moe_keep_server:
        option.numprocesses = 0  # both talk to the person at the keyboard
    return (yield)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", f"{MARKER}: a registered MoE test; use harness.register()")
    loader = Loader(config)
    config.pluginmanager.register(loader)
    loader.load_if_arguments_ask()
    if config.pluginmanager.has_plugin("xdist") and not hasattr(config, "workerinput"):
        config.pluginmanager.register(Distribution(config, loader))


# pytest keeps a module fixture's value, or its exception, for as long as its parameter stays
# the same. So a launch starts once, and a failed start fails all its tests.
@pytest.fixture(scope="module")
def server(request: pytest.FixtureRequest) -> Iterator["Server"]:
    """A ready SGLang server for each variant of the file's registration."""
    from harness.core.errors import InputError
    from harness.core.registration import Launch
    from harness.suites.plugin.marker import NEEDS_REGISTRATION
    from harness.suites.plugin.servers import SERVERS

    __tracebackhide__ = True
    launch = getattr(request, "param", None)
    if not isinstance(launch, Launch):
        raise InputError(NEEDS_REGISTRATION)
    yield from request.config.stash[SERVERS].provide(launch)


@pytest.fixture
def ep(request: pytest.FixtureRequest) -> "ExpertParallel":
    """`ep check` and `ep bench` on this runner."""
    from harness.core.attempt_folders import folder_of_test
    from harness.core.errors import InputError
    from harness.ep.expert_parallel import ExpertParallel
    from harness.suites.plugin.context import CONTEXT
    from harness.suites.plugin.marker import NEEDS_KERNELS

    __tracebackhide__ = True
    if CONTEXT not in request.config.stash:  # no file of this run is registered
        raise InputError(NEEDS_KERNELS)
    context = request.config.stash[CONTEXT]
    launches = context.launches_of(request.node)
    if not launches or launches[0].registration.has_model:  # a server would hold the GPUs
        raise InputError(NEEDS_KERNELS)
    folder = folder_of_test(context.out, launches[0].file) / launches[0].variant.name
    say = context.progress.about(request.node.name)
    return ExpertParallel(context.options, folder, context.check_results, say)
