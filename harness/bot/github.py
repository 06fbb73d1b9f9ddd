"""What the bot asks of one repository."""

from base64 import b64decode
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from http import HTTPStatus
from urllib.parse import quote

from harness.bot import payloads as gh
from harness.bot.client import ApiClient, GitHubError
from harness.core.files import MAX_SETTINGS_MIB, check_size


@contextmanager
def unless_status(*statuses: int) -> Iterator[None]:
    try:
        yield
    except GitHubError as error:
        if error.status not in statuses:
            raise


class GitHub:
    def __init__(self, client: ApiClient, repository: str) -> None:
        self._api, self._repo = client, f"/repos/{repository}"

    @cached_property
    def default_branch(self) -> str:
        return self._api.get(self._repo, gh.Repository).default_branch

    def file_on_default_branch(self, path: str) -> bytes | None:
        ref = f"refs/heads/{self.default_branch}"  # in full, since a tag can have the same name
        with unless_status(404):
            file = self._api.get(f"{self._repo}/contents/{path}", gh.Content, ref=ref)
            check_size(path, file.size, MAX_SETTINGS_MIB)
            return b64decode(file.content)
        return None

    def files_at(self, sha: str) -> list[str]:
        tree = self._api.get(f"{self._repo}/git/trees/{sha}", gh.GitTree, recursive=1)
        if tree.truncated:
            raise GitHubError(f"{sha} has more files than GitHub will list")
        return [entry.path for entry in tree.tree if entry.type == "blob"]

    def can_write(self, login: str) -> bool:
        with unless_status(404):
            path = f"{self._repo}/collaborators/{quote(login, safe='')}/permission"
            return self._api.get(path, gh.Access).permission in ("admin", "write")
        return False

    def pull(self, number: int) -> gh.Pull:
        return self._api.get(f"{self._repo}/pulls/{number}", gh.Pull)

    def last_push(self, head: gh.Branch) -> gh.Push | None:
        """By GitHub's clock. A commit's own dates are whatever its author says."""
        if not (repo := head.repo):
            return None
        with unless_status(403, 404):
            path, ref = f"/repos/{repo.full_name}/activity", f"refs/heads/{head.ref}"
            if pushes := self._api.get(path, list[gh.Push], ref=ref, per_page=1):
                return pushes[0]
        # The token cannot read a private fork's log. The last push to any branch is no earlier.
        if repo.pushed_at:
            return gh.Push(head.sha, repo.pushed_at)
        return None

    def add_labels(self, number: int, labels: Sequence[str]) -> None:
        self._api.write("POST", f"{self._repo}/issues/{number}/labels", {"labels": labels})

    def statuses(self, sha: str) -> Iterator[gh.CommitStatus]:
        """The latest first."""
        return self._api.pages(f"{self._repo}/commits/{sha}/statuses", gh.CommitStatus)

    def set_status(self, sha: str, context: str, state: str, description: str, url: str) -> None:
        body = {"context": context, "state": state, "description": description, "target_url": url}
        self._api.write("POST", f"{self._repo}/statuses/{sha}", body)

    def react(self, comment: int, content: str) -> None:
        self._api.write("POST", self._reactions(comment), {"content": content})

    def claim(self, comment: int) -> bool:
        """True only once for a comment, because GitHub keeps one reaction of a kind per user."""

        def is_claimed() -> bool:
            with unless_status(404):
                found = self._api.pages(self._reactions(comment), gh.Reaction, content="eyes")
                return any(gh.is_the_bot(reaction.user) for reaction in found)
            return False

        if is_claimed():
            return False
        with unless_status(404):  # the comment was deleted
            status = self._api.write(
                "POST", self._reactions(comment), {"content": "eyes"}, is_claimed
            )
            return status != HTTPStatus.OK  # which says that the reaction was there already
        return False

    def own_comment(self, number: int, marker: str) -> gh.Comment | None:
        """Anyone can type a marker, so the author counts too."""
        comments = self._api.pages(f"{self._repo}/issues/{number}/comments", gh.Comment)
        ours = (comment for comment in comments if gh.is_the_bot(comment.user))
        return next((comment for comment in ours if comment.body.startswith(marker)), None)

    def add_comment(self, number: int, marker: str, text: str) -> None:
        path, body = f"{self._repo}/issues/{number}/comments", {"body": f"{marker}\n{text}"}
        self._api.write("POST", path, body, lambda: bool(self.own_comment(number, marker)))

    def edit_comment(self, comment: int, marker: str, text: str) -> None:
        path = f"{self._repo}/issues/comments/{comment}"
        self._api.write("PATCH", path, {"body": f"{marker}\n{text}"})

    def own_issues(self, label: str) -> Iterator[gh.Issue]:
        found = self._api.pages(f"{self._repo}/issues", gh.Issue, labels=label, state="all")
        return (issue for issue in found if gh.is_the_bot(issue.user) and not issue.pull_request)

    def open_issue(self, title: str, body: str, label: str) -> None:
        def is_open() -> bool:
            return any(issue.body == body for issue in self.own_issues(label))

        issue = {"title": title, "body": body, "labels": [label]}
        self._api.write("POST", f"{self._repo}/issues", issue, is_open)

    def edit_issue(self, number: int, changes: Mapping[str, str]) -> None:
        self._api.write("PATCH", f"{self._repo}/issues/{number}", changes)

    def _reactions(self, comment: int) -> str:
        return f"{self._repo}/issues/comments/{comment}/reactions"
