import itertools
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from harness.core.attempt_folders import AttemptFolder
from harness.core.check_results import CheckResults
from harness.core.errors import InputError, ServerError
from harness.core.per_runner import PerRunner, pick, runners_named
from harness.core.registration import Launch
from harness.core.runner import load_runners, runner_named
from harness.engines.client import Client
from harness.runtime.watchdog.watchdog import Watchdog
from harness.serving.evidence import Evidence
from harness.serving.failure import fail_attempt
from harness.serving.resolved_launch import ResolvedLaunch

T = TypeVar("T")

# A dying server drops its connections a moment before the watchdog can know.
DEATH_NOTICE_S = 0.3
# For a server that has refused a request, and so has probably died.
LAST_NOTICE_S = 10


class LiveServer(Client):
    """A ready SGLang server, with its watchdog and its evidence."""

    def __init__(
        self,
        client: Client,
        resolved: ResolvedLaunch,
        evidence: Evidence,
        model_path: str,
        watchdog: Watchdog | None = None,
    ) -> None:
        super().__init__(client.url, client.api_key, client.role)
        launch, options = resolved.launch, resolved.options
        self.model = launch.model
        self.variant = launch.variant
        self.runner = resolved.target
        self.attempt = evidence.attempt
        self.mode = evidence.attempt.mode
        self.model_path = Path(model_path)
        self.evidence_folder = evidence.folder
        self.has_true_weights = self.mode in ("real", "cpu") and not resolved.weights.is_dummy
        self._weights = resolved.weights
        self.launch_id, self.baseline_id = launch.id, _first_here(launch, self.runner).id
        self.check_results = CheckResults()  # the plugin puts its own here
        self._evidence, self._watchdog, self._root = evidence, watchdog, options.root

    @property
    def has_quantised_checkpoint(self) -> bool:
        architecture = self._weights.known_architecture()
        return bool(architecture and architecture.config.get("quantization_config"))

    def for_runner(self, setting: PerRunner[T]) -> T:
        if (value := self.for_runner_if_any(setting)) is None:
            raise InputError(f'{setting} has no value for {self.runner} and no "default"')
        return value

    def for_runner_if_any(self, setting: PerRunner[T] | None) -> T | None:
        for name in sorted(runners_named(setting)):  # a misspelt one must not lift a limit
            runner_named(name, load_runners(self._root))
        return pick(setting, self.runner)

    def keep_evidence(self, name: str, content: Mapping[str, object]) -> Path:
        """Save JSON in the attempt's folder, beside any earlier file of that name."""
        names = (f"{name}-{number}.json" for number in itertools.count(1))
        path = next(path for path in map(self.evidence_folder.joinpath, names) if not path.exists())
        AttemptFolder(self.evidence_folder).write_json(path.name, {"format": 1, **content})
        return path

    @property
    def is_known_lost(self) -> bool:
        """Whether `check_alive` has raised."""
        return self.attempt.state == "failed"

    def check_alive(self, patience_s: float = 0) -> None:
        """Raise the watchdog's verdict, if it sees trouble now or within `patience_s`."""
        if self._watchdog and (verdict := self._watchdog.await_verdict(patience_s)):
            raise fail_attempt(self._evidence, verdict)

    def check_survived(self) -> None:
        """Like `check_alive`, for the last time. It asks the ranks, since a death shows late."""
        if not self._watchdog:
            return
        self.check_alive()
        try:
            Client(self.url, self.api_key, self.role).info()  # if it hangs, the watchdog ends it
        except ServerError:
            self.check_alive(LAST_NOTICE_S)
        else:
            self.check_alive(DEATH_NOTICE_S)  # the detokenizer has no part in that answer

    @contextmanager
    def on_server_lost(self, notify: Callable[[], None]) -> Iterator[None]:
        """Have the watchdog's thread call `notify` if it reaches a verdict meanwhile."""
        if not (watchdog := self._watchdog):
            yield
            return
        outer, watchdog.on_verdict = watchdog.on_verdict, notify
        try:
            yield
        finally:
            watchdog.on_verdict = outer

    def _failure(self, message: str) -> ServerError:
        self.check_alive(DEATH_NOTICE_S)
        return ServerError(message)


def _first_here(launch: Launch, runner: str) -> Launch:
    """A plain variant if there is one, since a corrupted transfer would pass for rounding noise."""
    siblings = [replace(launch, variant=variant) for variant in launch.registration.variants]
    siblings.sort(key=lambda sibling: sibling.is_disaggregated)
    return next((sibling for sibling in siblings if runner in sibling.runners), launch)
