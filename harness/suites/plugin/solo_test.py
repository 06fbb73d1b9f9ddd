"""In solo mode, give each launch one more test, which measures it and compares it with main."""

from collections.abc import Generator

import pytest

from harness.serving.server import Server, live_of
from harness.serving.solo.check import check_solo
from harness.suites.plugin.context import Context, launch_of

NEEDS_ALL_ROLES = "solo mode judges one role at a time, and the file's tests need them all"


def test_memory_and_step_time(server: Server) -> None:
    live = live_of(server)
    if regressions := check_solo(live, live.check_results):
        pytest.fail("\n".join(regressions), pytrace=False)


class SoloTest:
    def __init__(self, context: Context) -> None:
        self._context = context

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        for item in items:
            is_ours = getattr(item, "function", None) is test_memory_and_step_time
            if (launch := launch_of(item)) and launch.role and not is_ours:
                item.add_marker(pytest.mark.skip(reason=NEEDS_ALL_ROLES))

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if not (isinstance(collector, pytest.Module) and report.passed and report.result):
            return report
        launches, name = self._context.launches_of(collector), test_memory_and_step_time.__name__
        if not (launches and launches[0].registration.has_model):
            return report
        while hasattr(collector.obj, name):  # the file has a test of this name
            name += "_solo"
        setattr(collector.obj, name, test_memory_and_step_time)
        # First, so that no other test's requests change what it measures.
        report.result[:0] = collector.ihook.pytest_pycollect_makeitem(
            collector=collector, name=name, obj=test_memory_and_step_time
        )
        delattr(collector.obj, name)  # a command may collect the same module again
        return report
