import pytest

from harness.core.errors import HarnessError
from harness.core.registration import Launch
from harness.core.secrets import hide
from harness.serving.disaggregated_plan import labelled_plans
from harness.serving.planning import plan_launch
from harness.serving.resolved_launch import resolve
from harness.serving.shell import preview_shell
from harness.suites.plugin.context import Context
from harness.suites.plugin.preflight import Preflight


class DryRun:
    """Prints a shell script in place of running the tests."""

    def __init__(self, context: Context, preflight: Preflight) -> None:
        self._context, self._preflight = context, preflight

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool | None:
        if session.testsfailed:  # in collection, which pytest's own loop reports
            return None
        for launch, reason in self._preflight.skipped.items():
            print(_comment(f"{launch.id} is skipped: {reason}"))
        for launch in self._preflight.kernel_files:
            print(_comment(f"{launch.id} starts no server"))
        try:
            for launch in self._preflight.runnable:
                print(self._describe(launch))
        except HarnessError as error:
            raise pytest.UsageError(str(error)) from None
        return True

    def _describe(self, launch: Launch) -> str:
        options = self._context.options
        notes = [f"{launch.id} on {options.runner.name}"]
        plan = plan_launch(resolve(launch, options), notes.append, dry_run=True)
        for label, each in labelled_plans(plan).items():
            lines = [f"mem-fraction-static: {each.fraction}"]
            lines += [f"warning: {warning}" for warning in each.warnings]
            notes += [label + line for line in (*lines, *each.remarks)]
        script = preview_shell(plan, options)
        return "\n".join([*(_comment(hide(note)) for note in notes), script, ""])


def _comment(text: str) -> str:
    return "\n".join(f"# {line}" for line in text.splitlines())
