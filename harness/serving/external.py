"""A server that someone else started."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import PurePath
from typing import Any
from urllib.parse import urlsplit

from harness.core.disaggregated import ROUTER, Disaggregated
from harness.core.errors import InputError, ServerError
from harness.core.registration import Launch
from harness.engines.client import Client
from harness.engines.server_info import mode_of, whole_layout_of
from harness.serving.evidence import Evidence
from harness.serving.live_server import LiveServer
from harness.serving.resolved_launch import ResolvedLaunch


class ExternalServer:
    def __init__(self, url: str, api_key: str | None) -> None:
        if "@" in url:
            raise InputError("--server-url takes no password; use --engine-arg=--api-key=KEY")
        self._url = url
        if "://" not in url:
            self._url = f"http://{url}"
        try:
            urlsplit(self._url).port  # noqa: B018 (raises for a malformed address)
            self._client, self._info = _connect(self._url, api_key)
        except (ServerError, ValueError) as error:
            raise InputError(f"--server-url {url}: {error}") from None
        self.mode = mode_of(self._info)

    def reason_to_skip(self, launch: Launch, compare_model: bool) -> str | None:
        """Results are filed under the variant's name, so the server must be that variant."""
        if (layout := whole_layout_of(self._info).layout) != launch.variant.layout:
            return f"the server at {self._url} runs {layout}"
        transfer = self._info.get("disaggregation_transfer_backend")
        if isinstance(launch.variant, Disaggregated) and transfer != launch.variant.transfer:
            return f"the servers at {self._url} transfer with {transfer}"
        names = [self._info.get(key) or "" for key in ("served_model_name", "model_path")]
        wanted = PurePath(launch.model.id).name.lower()
        if compare_model and wanted not in (PurePath(name).name.lower() for name in names):
            return f"the server at {self._url} serves {names[0]}"
        return None

    @contextmanager
    def attach(self, resolved: ResolvedLaunch, evidence: Evidence) -> Iterator[LiveServer]:
        attempt = evidence.attempt
        attempt.external, attempt.url, attempt.mode = True, self._url, self.mode
        attempt.engine_version = self._info.get("version")
        with evidence.recording():
            server = LiveServer(self._client, resolved, evidence, self._info["model_path"])
            server.generate_first_token(timeout=60)
            attempt.state = "serving"
            yield server


def _connect(url: str, api_key: str | None) -> tuple[Client, dict[str, Any]]:
    """It may be a server or a router."""
    server, router = Client(url, api_key), Client(url, api_key, ROUTER)
    try:
        return server, server.info(timeout=30)
    except ServerError:
        with suppress(ServerError):
            return router, router.info(timeout=30)
        raise
