"""Whether a server that is kept would be the same as one that is started again."""

import re
from contextlib import suppress
from itertools import islice
from pathlib import Path

from harness.serving.given_command import GivenCommand

MAX_FILES_IN_A_FOLDER = 10_000
# SGLang's helpers set these for their own clients, and for a second try with the hub.
_INCIDENTAL_VARIABLES = ("OPENAI_", "PYTEST_CURRENT_TEST", "HF_HUB_OFFLINE")
# A request, such as for new weights or an adapter, that a flush of the cache may not undo.
# SGLang sends itself freeze_gc at the end of its warm-up.
_LASTING_REQUEST = re.compile(
    rb'"(PUT|DELETE|POST) /(?!generate|v1/|health|encode|classify'
    rb"|flush_cache|freeze_gc|st(art|op)_profile)"
)


def is_same_command(first: GivenCommand, second: GivenCommand) -> bool:
    def essence(given: GivenCommand) -> object:
        env = {k: v for k, v in given.env.items() if not k.startswith(_INCIDENTAL_VARIABLES)}
        return given.argv, given.cwd, env

    return essence(first) == essence(second)


def stamps_of_inputs(given: GivenCommand) -> dict[Path, tuple[int, int]]:
    """Of the files that its flags name, such as a config or a model's folder."""
    stamps = {}
    for word in filter(None, given.server.words):
        with suppress(OSError, ValueError):  # most words are no path
            path = Path(given.cwd, word)
            for file in islice(path.iterdir(), MAX_FILES_IN_A_FOLDER) if path.is_dir() else [path]:
                status = file.stat()
                stamps[file] = status.st_mtime_ns, status.st_size
    return stamps


def was_changed_by_a_request(log: Path) -> bool:
    try:
        with log.open("rb") as lines:
            return any(map(_LASTING_REQUEST.search, lines))
    except OSError:
        return True
