"""The public API of a live server. Every name here must stay compatible."""

from collections.abc import Sequence
from typing import Any, TypeVar

from harness.core.per_runner import PerRunner
from harness.engines.client import REQUEST_TIMEOUT_S, Generation
from harness.serving.live_server import LiveServer

T = TypeVar("T")


class Server:
    """A ready SGLang server, from the `server` fixture. A failed request raises `ServerError`."""

    def __init__(self, live: LiveServer) -> None:
        self._live = live
        self.url = live.url
        self.api_key = live.api_key
        self.model = live.model
        self.model_path = live.model_path
        self.variant = live.variant
        self.runner = live.runner
        self.mode = live.mode
        self.has_true_weights = live.has_true_weights
        self.evidence_folder = live.evidence_folder

    def generate(self, prompt: str, max_new_tokens: int = 32, **sampling: object) -> Generation:
        """Continue `prompt`, greedily unless `sampling` has a temperature."""
        return self.generate_batch([prompt], max_new_tokens, **sampling)[0]

    def generate_batch(
        self, prompts: Sequence[str], max_new_tokens: int = 32, **sampling: object
    ) -> list[Generation]:
        return self._live.generate_batch(prompts, max_new_tokens, **sampling)

    def chat(self, message: str, max_tokens: int = 256, **options: object) -> str:
        """The reply to one user message, without any reasoning that a parser split off."""
        return self._live.chat(message, max_tokens, **options)

    def complete(self, prompt: str, max_tokens: int = 256, **options: object) -> str:
        return self._live.complete(prompt, max_tokens, **options)

    def request(self, path: str, body: object = None, timeout: float = REQUEST_TIMEOUT_S) -> Any:
        """GET `path`, or POST `body` to it. Returns the JSON or text of a successful reply."""
        return self._live.request(path, body, timeout)

    def info(self) -> dict[str, Any]:
        return self._live.info()

    def for_runner(self, setting: PerRunner[T]) -> T:
        """This runner's value of a setting that may be given per runner."""
        return self._live.for_runner(setting)


def live_of(server: Server) -> LiveServer:
    """For the checks, which need more than a test does."""
    return server._live
