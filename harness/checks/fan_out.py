"""Many requests at once, which can be called off."""

import threading
import uuid
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed, wait
from contextlib import suppress

from harness.core.errors import ServerError
from harness.engines.client import Client

ABORT_TIMEOUT_S = 10


def replies(
    client: Client, ask: Callable[[str, str], str], prompts: Sequence[str], concurrency: int
) -> Generator[tuple[int, str]]:
    """Each prompt's index and reply as it arrives. `ask` takes a prompt and a request id.

    Closing the generator aborts the open requests, so that the next test has an idle server.
    """
    ids = [uuid.uuid4().hex for _ in prompts]
    is_over = threading.Event()

    def ask_unless_over(prompt: str, id: str) -> str:
        if is_over.is_set():
            return ""
        return ask(prompt, id)

    pool, pending = ThreadPoolExecutor(concurrency), {}
    try:
        for index, prompt in enumerate(prompts):
            pending[pool.submit(ask_unless_over, prompt, ids[index])] = index
        for future in as_completed(pending):
            yield pending[future], future.result()
    finally:
        is_over.set()
        pool.shutdown(wait=False, cancel_futures=True)
        still_open = [future for future in pending if future.running()]
        with suppress(ServerError):  # it may be dead, and then nothing is left to abort
            for server in client.servers() if still_open else ():  # a router passes on no abort
                for future in still_open:
                    server.request("/abort_request", {"rid": ids[pending[future]]}, ABORT_TIMEOUT_S)
            wait(still_open, ABORT_TIMEOUT_S)
