"""SGLang's HTTP interface."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import urlsplit

import requests

from harness.core.disaggregated import ROLE_KINDS, ROUTER
from harness.core.errors import ServerError
from harness.core.records import Sample
from harness.core.secrets import hide
from harness.engines.command import HOST
from harness.engines.disaggregation import without_a_peer

T = TypeVar("T")

REQUEST_TIMEOUT_S = 600.0
SLOWEST_TOKENS_PER_S = 5
# Under coarse rounding, a healthy server may choose what another ranks sixth.
TOP_TOKENS = 20
MAX_COMPLAINT = 1000
MAX_AT_ONCE = 64
_OWN_MACHINE = (HOST, "localhost", "0.0.0.0", "::", "::1")


@dataclass(frozen=True)
class Generation:
    text: str
    token_ids: list[int]
    accepted_drafts: int
    meta: Mapping[str, Any]  # SGLang's meta_info


class Client:
    def __init__(self, url: str, api_key: str | None = None, role: str | None = None) -> None:
        """`role` is that of a router, or of a prefill or decode server that is asked alone."""
        self.url = url.rstrip("/")
        self.api_key, self.role = api_key, role
        self._headers = {}
        if api_key:
            self._headers["Authorization"] = f"Bearer {api_key}"

    def request(self, path: str, body: object = None, timeout: float = REQUEST_TIMEOUT_S) -> Any:
        with self._exchange(path, body, timeout) as reply:
            text = reply.content.decode(errors="replace")
        return _json_or_text(text)

    def generate_batch(
        self, prompts: Sequence[str], max_new_tokens: int, **sampling: object
    ) -> list[Generation]:
        parameters = {"temperature": 0, "max_new_tokens": max_new_tokens, **sampling}
        replies = self.request("/generate", {"text": list(prompts), "sampling_params": parameters})
        return [self._generation(reply) for reply in replies]

    def chat(self, message: str, max_tokens: int, **options: object) -> str:
        body = {"messages": [{"role": "user", "content": message}], "max_tokens": max_tokens}
        return str(self._choice("/v1/chat/completions", body | options, "message")["content"] or "")

    def complete(self, prompt: str, max_tokens: int, **options: object) -> str:
        body = {"prompt": prompt, "max_tokens": max_tokens}
        return str(self._choice("/v1/completions", body | options, "text"))

    def sample(self, prompts: Sequence[str], tokens: int) -> list[Sample]:
        def sample_alone(prompt: str) -> Sample:
            return self._with_logprobs({"text": prompt}, tokens, _sample)[0]

        if self.role != ROUTER:
            return self._with_logprobs({"text": list(prompts)}, tokens, _sample)
        # The router adds the prompt's log-probabilities only to a reply that is not a batch.
        with ThreadPoolExecutor(min(len(prompts), MAX_AT_ONCE)) as pool:
            return list(pool.map(sample_alone, prompts))

    def score_by_prefill(self, samples: Sequence[Sample]) -> list[list[dict[int, float | None]]]:
        """The likeliest tokens at each step of each reply, with the reply sent as a prompt."""

        def read(generation: Generation) -> list[dict[int, float | None]]:
            return list(map(_top, generation.meta["input_top_logprobs"][1:]))

        texts = [[*sample.prompt_ids, *sample.token_ids] for sample in samples]
        prefill = self.servers()[0]  # a router would drop these scores
        steps = zip(prefill._with_logprobs({"input_ids": texts}, 1, read), samples, strict=True)
        return [tops[-len(sample.token_ids) :] for tops, sample in steps]

    def stream(self, body: Mapping[str, object]) -> Iterator[tuple[int, int]]:
        """As tokens arrive: which request of the batch has grown, and to how many."""
        with self._exchange("/generate", {**body, "stream": True}, REQUEST_TIMEOUT_S) as reply:
            for line in reply.iter_lines(chunk_size=None):
                if line.startswith(b"data:") and (data := line[5:].strip()) != b"[DONE]":
                    event = _json_or_text(data.decode(errors="replace"))
                    if refusal := _refusal_in(event):
                        raise self._failure(f"POST /generate returned {refusal}")
                    if length := self._generation(event).meta.get("completion_tokens"):
                        yield event.get("index", 0), length

    def info(self, timeout: float = REQUEST_TIMEOUT_S) -> dict[str, Any]:
        """A router's is that of its first decode server, with a list for each role added."""
        if self.role == ROUTER:
            info = self.request("/get_server_info", timeout=timeout)
            if isinstance(info, dict) and all(map(info.get, ROLE_KINDS)):
                info = info["decode"][0] | {kind: info[kind] for kind in ROLE_KINDS}
        else:
            info = self.request("/server_info", timeout=timeout)
        if not isinstance(info, dict) or "tp_size" not in info:
            raise self._failure("GET /server_info did not answer as SGLang does")
        return info

    def servers(self) -> list["Client"]:
        """Those behind a router, the prefill servers first. Any other server stands for itself."""
        if self.role != ROUTER:
            return [self]
        info = self.info()
        return [
            Client(f"http://{self._reachable(each['host'])}:{each['port']}", self.api_key, kind)
            for kind in ROLE_KINDS
            for each in info[kind]
        ]

    def prove_alive(self, replicas: int) -> None:
        """Returns once the server has done some work."""
        if replicas == 1:  # costs a busy server nothing, since any request's token counts
            self.request("/health_generate")
            return
        for replica in range(replicas):  # one healthy replica would answer for all
            self.generate_first_token(REQUEST_TIMEOUT_S, routed_dp_rank=replica)

    def prove_ready(self, timeout: float) -> None:
        self.generate_first_token(timeout)

    def await_any_reply(self, path: str) -> None:
        """Even a refusal shows that the server works."""
        with self._exchange(path, None, REQUEST_TIMEOUT_S, may_refuse=True):
            pass

    def generate_first_token(
        self,
        timeout: float,
        prompt: Sequence[int] = (10, 11, 12),
        **routing: int,
    ) -> None:
        # By id, so that it works with any tokenizer or none.
        parameters = {"temperature": 0, "max_new_tokens": 1, "ignore_eos": True}
        body = {"input_ids": list(prompt), "sampling_params": parameters, **routing}
        if not self._generation(self.request("/generate", body, timeout)).token_ids:
            raise self._failure("POST /generate returned no token")

    def _reachable(self, host: str) -> str:
        """A server that names no address of its own is on the router's machine."""
        if host in _OWN_MACHINE:
            return urlsplit(self.url).netloc.rpartition(":")[0] or urlsplit(self.url).netloc
        return host

    def _with_logprobs(
        self, prompts: Mapping[str, object], tokens: int, read: Callable[[Generation], T]
    ) -> list[T]:
        parameters = {"temperature": 0, "max_new_tokens": tokens, "ignore_eos": True}
        # Scoring from the first token also keeps the prefix cache out of it.
        wanted = {"return_logprob": True, "logprob_start_len": 0, "top_logprobs_num": TOP_TOKENS}
        body = {**prompts, "sampling_params": parameters, **wanted}
        try:
            replies = self.request("/generate", body)
            if isinstance(prompts.get("text"), str):
                replies = [replies]
            return [read(self._generation(reply)) for reply in replies]
        except (KeyError, TypeError, ValueError):
            raise self._failure("POST /generate returned no log-probabilities") from None

    @contextmanager
    def _exchange(
        self, path: str, body: object, timeout: float, may_refuse: bool = False
    ) -> Iterator[requests.Response]:
        method = "GET" if body is None else "POST"
        if self.role in ROLE_KINDS and path == "/generate" and isinstance(body, dict):
            body = without_a_peer() | body
        try:
            with requests.Session() as session:
                session.trust_env = urlsplit(self.url).hostname not in (HOST, "localhost")
                session.headers.update(self._headers)
                url = self.url + path
                with session.request(method, url, json=body, timeout=timeout, stream=True) as reply:
                    if not (reply.ok or may_refuse):
                        cause = f"{reply.status_code}: {_complaint(reply.text)}"
                        raise self._failure(f"{method} {path} returned {cause}")
                    yield reply
        except requests.Timeout:
            raise self._failure(f"{method} {path} got no reply in {timeout:g} s") from None
        except requests.RequestException as error:
            raise self._failure(f"{method} {path} failed: {_root_cause(error)}") from None

    def _choice(self, path: str, body: Mapping[str, object], key: str) -> Any:
        timeout = REQUEST_TIMEOUT_S
        if isinstance(tokens := body["max_tokens"], int):  # a model may think for an hour
            timeout += tokens / SLOWEST_TOKENS_PER_S
        reply = self.request(path, {"model": "default", "temperature": 0, **body}, timeout)
        try:
            choice = reply["choices"][0]
            if choice.get("finish_reason") in ("abort", "error"):
                raise self._failure(f"POST {path} ended with {choice['finish_reason']}")
            return choice[key]
        except (LookupError, TypeError):
            raise self._failure(f"POST {path} returned {hide(str(reply))[:300]!r}") from None

    def _generation(self, reply: Any) -> Generation:
        if not isinstance(reply, dict) or not (meta := reply.get("meta_info")):
            raise self._failure(f"POST /generate returned {hide(str(reply))[:300]!r}")
        if (finish := meta.get("finish_reason") or {}).get("type") == "abort":
            raise self._failure(f"the server aborted a request: {finish.get('message')}")
        # spec_accept_length exceeds 1 even when no draft was accepted.
        accepted = meta.get("spec_num_correct_drafts", 0)
        return Generation(reply.get("text", ""), reply.get("output_ids", []), accepted, meta)

    def _failure(self, message: str) -> ServerError:
        return ServerError(message)


def _sample(generation: Generation) -> Sample:
    meta = generation.meta  # each entry is a log-probability, a token's id and its text
    sample = Sample(
        [entry[0] for entry in meta["input_token_logprobs"][1:]],  # the first token has none
        generation.token_ids,
        [entry[0] for entry in meta["output_token_logprobs"]],
        list(map(_top, meta["output_top_logprobs"])),
        [entry[1] for entry in meta["input_token_logprobs"]],
    )
    if not len(sample.token_ids) == len(sample.logprobs) == len(sample.top_logprobs):
        raise ValueError
    return sample


def _top(entries: Any) -> dict[int, float | None]:
    """The likeliest first."""
    return {id: logprob for logprob, id, _ in entries}


def _refusal_in(event: Any) -> str | None:
    """A stream has begun with the status 200, so the true one comes in an event."""
    match event:
        case {"error": {"code": int(status), "message": str(message)}}:
            return f"{status}: {_complaint(message)}"
        case {
            "meta_info": {"finish_reason": {"status_code": int(status), "message": str(message)}}
        }:
            return f"{status}: {_complaint(message)}"
    return None


def _complaint(text: str) -> str:
    """SGLang's message, from whichever of its forms of error this is."""
    found = _json_or_text(text)
    for key in ("error", "message", "detail"):
        if isinstance(found, dict):
            found = found.get(key, found)
    return " ".join(hide(str(found)).split())[:MAX_COMPLAINT]


def _json_or_text(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text


def _root_cause(error: BaseException) -> BaseException:
    while cause := error.__cause__ or error.__context__:
        error = cause
    return error
