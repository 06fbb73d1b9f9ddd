"""GitHub's REST API: pages, rate limits and errors."""

import itertools
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, TypeVar

import msgspec
import requests

from harness.core import secrets
from harness.core.errors import InfrastructureError

API_VERSION = "2022-11-28"
TIMEOUT_S = 30
MAX_TRIES = 4
MAX_WAIT_S = 300  # in total, so that we give up before the job times out

Shape = TypeVar("Shape")


class GitHubError(InfrastructureError):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class ApiClient:
    def __init__(self, url: str, token: str) -> None:
        self._url, self._waited_s = url.rstrip("/"), 0.0
        secrets.learn_values([token])
        self._headers = {
            "Accept": "application/vnd.github+json",
            "Authorization": f"Bearer {token}",
            "User-Agent": "moe-harness",
            "X-GitHub-Api-Version": API_VERSION,
        }

    def get(self, path: str, shape: type[Shape], **query: str | int) -> Shape:
        return _convert(self.read(path, **query), shape)

    def pages(
        self, path: str, shape: type[Shape], key: str | None = None, **query: str
    ) -> Iterator[Shape]:
        """Every item of a list, which some replies hold under `key`."""
        response = self.read(path, per_page=100, **query)
        while True:
            yield from _convert(response, list[shape], key)  # type: ignore[valid-type]
            if not (link := response.links.get("next", {}).get("url")):
                return
            if not link.startswith(f"{self._url}/"):  # the token would go with it
                raise GitHubError(f"the next page of {path} is not on {self._url}")
            response = self.read(link.removeprefix(self._url))

    def read(self, path: str, **query: str | int) -> requests.Response:
        response = self._send("GET", path, lambda: False, params=query)
        assert response is not None
        return response

    def write(
        self, method: str, path: str, body: object, has_landed: Callable[[], bool] = lambda: False
    ) -> int | None:
        """The reply's status, or None if the reply was lost.

        After a 5xx or a timeout, a write may have taken effect or not. One that must not happen
        twice gives `has_landed`, which looks for that effect before the next try.
        """
        response = self._send(method, path, has_landed, json=secrets.hide_within(body))
        if response is None:
            return None
        return response.status_code

    def _send(
        self, method: str, path: str, has_landed: Callable[[], bool], **content: Any
    ) -> requests.Response | None:
        for tries in itertools.count(1):
            status, wait_s = None, None
            try:
                response = requests.request(
                    method, self._url + path, auth=self._sign, timeout=TIMEOUT_S, **content
                )
            except requests.RequestException as error:
                problem = f"no answer from {self._url} ({type(error).__name__})"
            else:
                if response.ok:
                    return response
                status, problem = response.status_code, secrets.hide(_complaint(response))
                wait_s = rate_limit_wait_s(status, response.headers, problem, tries, time.time())
            if is_in_doubt := status is None or status >= 500:
                wait_s = 2**tries
            if wait_s is None or tries == MAX_TRIES or self._waited_s + wait_s > MAX_WAIT_S:
                if wait_s and not is_in_doubt:
                    problem += f"; try again in {wait_s:.0f} s"
                raise GitHubError(f"{method} {path}: {problem}", None if wait_s else status)
            print(f"{method} {path}: {problem}; waiting {wait_s:.0f} s", file=sys.stderr)
            self._waited_s += wait_s
            time.sleep(wait_s)
            if is_in_doubt and has_landed():
                break
        return None

    def _sign(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        """As `auth`, since ~/.netrc would replace a plain header."""
        request.headers.update(self._headers)
        return request


def rate_limit_wait_s(
    status: int, headers: Mapping[str, str], complaint: str, tries: int, now: float
) -> float | None:
    """What GitHub's guide to rate limits asks for. None if the error is of another kind."""
    if status not in (403, 429):
        return None
    if (after := headers.get("retry-after", "")).isdecimal():
        return max(int(after), 1)
    reset = headers.get("x-ratelimit-reset", "")
    if headers.get("x-ratelimit-remaining") == "0" and reset.isdecimal():
        return max(int(reset) - now, 0) + 1
    if status == 429 or "rate limit" in complaint:
        return 60 * 2.0 ** (tries - 1)
    return None


def _complaint(response: requests.Response) -> str:
    message = response.reason
    with suppress(ValueError, KeyError, TypeError):
        message = " ".join(str(response.json()["message"]).split())
    needed = response.headers.get("x-accepted-github-permissions")
    if needed and "not accessible" in message:
        message += f" (the token needs {needed})"
    return f"GitHub answered {response.status_code}, {message}"


def _convert(response: requests.Response, shape: type[Shape], key: str | None = None) -> Shape:
    try:
        data = response.json()
        if key:
            data = data[key]
        return msgspec.convert(data, shape)
    except (ValueError, KeyError, TypeError, msgspec.ValidationError) as error:
        raise GitHubError(f"cannot read the reply to {response.url}: {error}") from None
