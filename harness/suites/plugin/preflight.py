"""Between collection and the first start: skip what is not for here, refuse what cannot work."""

import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import pytest

from harness.core.errors import HarnessError, InputError
from harness.core.registration import Launch
from harness.core.runner import runner_named
from harness.core.secrets import hide
from harness.results.history.lookup import HistoryLookup
from harness.serving.eligibility import check_gpu_count, check_possible, reason_to_skip
from harness.serving.engine_choice import find_engine, uses_own_cpu_engine
from harness.serving.external import ExternalServer
from harness.serving.resolved_launch import resolve
from harness.suites.plugin.context import Context, launch_of
from harness.suites.plugin.selection import LaunchSelection
from harness.suites.plugin.xdist_channel import Manifest


class Preflight:
    def __init__(self, context: Context, selection: LaunchSelection, past: HistoryLookup) -> None:
        self._past = past
        self._context, self._option, self._selection = context, context.option, selection
        self._broken_files: list[str] = []
        self.manifest = Manifest()
        self.runnable: list[Launch] = []
        self.kernel_files: list[Launch] = []
        self.skipped: dict[Launch, str] = {}

    def pytest_exception_interact(
        self, node: pytest.Item | pytest.Collector, call: pytest.CallInfo[object], report: object
    ) -> None:
        if not isinstance(report, pytest.CollectReport) or not call.excinfo:
            return
        error = call.excinfo.value
        if isinstance(error, pytest.Collector.CollectError):
            error = error.__cause__ or error
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f":{frame.lineno}" for frame in frames if frame.filename == str(node.path)]
        cause = error if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        if str(call.excinfo.value).startswith("import file mismatch"):
            cause = "another test file has this name; rename one, or give their folders __init__.py"
        message = f"{self._context.relative_name(node.path)}{''.join(lines[-1:])}: {cause}"
        if isinstance(error, InputError) or self._option.moe_registered_only:
            report.longrepr = hide(message)
            self._broken_files.append(message)

    # First, because xdist's hook of this name tells the controller to go ahead.
    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        items = [item for item in session.items if self._context.launches_of(item)]
        try:
            self._check(items)
        except HarnessError as error:
            self.manifest = Manifest(refusal=hide(str(error)), exit_code=error.exit_code)
        if self._context.is_worker and (items or self.manifest.refusal):
            self._context.channel.post(self.manifest)
        elif self.manifest.refusal:
            raise pytest.UsageError(self.manifest.refusal)

    def _check(self, items: Sequence[pytest.Item]) -> None:
        context = self._context
        if self._broken_files and self._option.moe_registered_only:
            raise InputError("\n".join(self._broken_files))
        self._selection.check_names()
        if self._option.moe_runner:
            runner_named(self._option.moe_runner, context.runners)
        # A test without a server goes wherever its file's first variant does.
        launch_for = {item: launch_of(item) or context.launches_of(item)[0] for item in items}
        launches = list(dict.fromkeys(launch_for.values()))
        for launch in launches:
            with _naming(launch):
                for name in sorted(launch.runners_named()):
                    runner_named(name, context.runners)
        if not items or self._option.collectonly:
            return

        self._past.check_opens()
        for entry in context.quarantine.entries:
            entry.check_runners(context.runners)
        if url := self._option.moe_server_url:
            context.external = ExternalServer(url, resolve(launches[0], context.options).api_key)
        many_models = len({launch.model.id for launch in launches}) > 1
        for item, launch in launch_for.items():
            if reason := self._reason_to_skip(launch, many_models):
                item.add_marker(pytest.mark.skip(reason=reason))
                self.skipped[launch] = reason
        wanted = dict.fromkeys(filter(None, map(launch_of, items)))
        self.runnable = [launch for launch in wanted if launch not in self.skipped]
        kernels = (launch for launch in launches if not launch.registration.has_model)
        self.kernel_files = [launch for launch in kernels if launch not in self.skipped]
        if self.runnable and not context.external:
            self._check_launches()
        self.manifest = Manifest(
            launches={item.nodeid: own.id if (own := launch_of(item)) else None for item in items},
            runner=context.options.runner.name,
            mode=context.mode,
        )

    def _reason_to_skip(self, launch: Launch, many_models: bool) -> str | None:
        context = self._context
        if launch.registration.disabled:
            return f"disabled: {launch.registration.disabled}"
        if context.external:
            return context.external.reason_to_skip(launch, compare_model=many_models)
        return reason_to_skip(launch, context.options, context.runners)

    def _check_launches(self) -> None:
        options = self._context.options
        resolved = []
        for launch in self.runnable:
            with _naming(launch):
                resolved.append(resolve(launch, options))
                check_possible(resolved[-1], self._context.runners)
        if self._option.moe_keep_server and len(self.runnable) > 1:
            raise InputError(
                f"--keep-server keeps one server, and {len(self.runnable)} are selected; "
                f"name one, such as '{self.runnable[0].id}'"
            )
        if not self._option.moe_dry_run:
            check_gpu_count(resolved, options)
            if not uses_own_cpu_engine(options):
                find_engine(options, self._context.progress.say)


@contextmanager
def _naming(launch: Launch) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{launch.id}: {error}") from None
