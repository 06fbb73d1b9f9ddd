"""The addresses of CI runs, and of the commits between two of them."""

import os
import re
from collections.abc import Iterator, Mapping

import msgspec

from harness.core.errors import InputError

URL_VARIABLE = "MOE_HARNESS_RUN_URL"
# Those of GitLab, Buildkite, CircleCI and Jenkins.
_OTHER_VARIABLES = ("CI_JOB_URL", "BUILDKITE_BUILD_URL", "CIRCLE_BUILD_URL", "BUILD_URL")

# It has no password, and no character that could end a link in Markdown or HTML.
_URL = re.compile(r"https?://[\w.-]+(:\d+)?([/?#][\w.~%/?#&=+,:;@-]{0,500})?", re.ASCII)
_COMMIT = re.compile(r"[0-9a-f]{7,64}")
# What follows the repository's address, in that of a run and in that of a comparison.
_COMPARISONS = {"/actions/runs/": "/compare/", "/-/jobs/": "/-/compare/"}


class Links(msgspec.Struct, frozen=True):
    first_red: str | None = None
    last_green: str | None = None
    commits: str | None = None

    def labelled(self) -> Iterator[tuple[str, str]]:
        """Checked again, since they may come from a file."""
        labels = ("first red run", "last green run", "commits between")
        for label, url in zip(labels, msgspec.structs.astuple(self), strict=True):
            if url and is_url(url):
                yield label, url


def is_url(text: str) -> bool:
    return bool(_URL.fullmatch(text))


def checked_url(text: str, source: str) -> str:
    if not is_url(url := text.strip()):
        raise InputError(f"{source} must be a plain http or https address, with no password")
    return url


def this_run_url(env: Mapping[str, str] = os.environ) -> str | None:
    if chosen := env.get(URL_VARIABLE):
        return checked_url(chosen, URL_VARIABLE)
    urls = [_actions_url(env), *(env.get(name, "") for name in _OTHER_VARIABLES)]
    return next(filter(is_url, urls), None)


def links_between(
    green_url: str | None, green_commit: str, red_url: str | None, red_commit: str | None
) -> Links:
    ends = (green_commit, red_commit or "")
    commits = None
    if green_commit != red_commit and all(map(_COMMIT.fullmatch, ends)):
        commits = _comparison_url(red_url or green_url or "", *ends)
    return Links(red_url, green_url, commits)


def _comparison_url(run_url: str, old: str, new: str) -> str | None:
    for of_run, of_comparison in _COMPARISONS.items():
        repository, found, _ = run_url.rpartition(of_run)
        if found:
            return f"{repository}{of_comparison}{old}...{new}"
    return None


def _actions_url(env: Mapping[str, str]) -> str:
    repository, run = env.get("GITHUB_REPOSITORY"), env.get("GITHUB_RUN_ID")
    if not (repository and run):
        return ""
    url = f"{env.get('GITHUB_SERVER_URL') or 'https://github.com'}/{repository}/actions/runs/{run}"
    if attempt := env.get("GITHUB_RUN_ATTEMPT"):  # or it would show whichever rerun came last
        return f"{url}/attempts/{attempt}"
    return url
