"""The Actions job that the bot runs in, as its GITHUB_* variables describe it."""

import os
import re
from pathlib import Path

from harness.bot.client import ApiClient
from harness.bot.github import GitHub
from harness.bot.runs import Runs
from harness.core.errors import InputError
from harness.core.files import Shape, convert, read_json

MAX_EVENT_MIB = 25  # GitHub's own limit

_FORMS = {
    "GITHUB_API_URL": (r"https?://[^\s/@]+\S*", "a URL"),
    "GITHUB_REPOSITORY": (r"[\w.-]+/[\w.-]+", "OWNER/NAME"),
    "GITHUB_RUN_ID": (r"\d+", "a number"),
    "GITHUB_TOKEN": (r"[!-~]+", "one word"),
}


class ActionsJob:
    def __init__(self) -> None:
        self._repository = variable("GITHUB_REPOSITORY")
        client = ApiClient(variable("GITHUB_API_URL"), variable("GITHUB_TOKEN"))
        self.github, self.runs = GitHub(client, self._repository), Runs(client, self._repository)

    @property
    def run_id(self) -> int:
        return int(variable("GITHUB_RUN_ID"))

    @property
    def repository_url(self) -> str:
        return f"{variable('GITHUB_SERVER_URL')}/{self._repository}"

    @property
    def run_url(self) -> str:
        return f"{self.repository_url}/actions/runs/{self.run_id}"


def read_event(shape: type[Shape], name: str) -> Shape:
    """People's text comes from this file, so that no workflow has to hand it to a shell."""
    if (found := variable("GITHUB_EVENT_NAME")) != name:
        raise InputError(f"this action handles {name} events, not {found}")
    path = Path(variable("GITHUB_EVENT_PATH"))
    return convert(read_json(path, MAX_EVENT_MIB), shape, path)


def variable(name: str) -> str:
    if not (value := os.environ.get(name, "").strip()):
        if name == "GITHUB_TOKEN":
            raise InputError(f"{name} is not set; the step's `env` gives it")
        raise InputError(f"{name} is not set; GitHub Actions sets it")
    pattern, form = _FORMS.get(name, (r".+", "one line"))
    if not re.fullmatch(pattern, value, re.ASCII):
        raise InputError(f"{name} must be {form}")
    return value
