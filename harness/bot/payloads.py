"""The parts of GitHub's replies and events that the bot reads."""

from datetime import datetime

from msgspec import Struct

BOT_LOGIN = "github-actions[bot]"  # no person's login can hold brackets


class User(Struct):
    login: str


def is_the_bot(user: User | None) -> bool:
    return user is not None and user.login == BOT_LOGIN


class Label(Struct):
    name: str


class Repository(Struct):
    full_name: str
    default_branch: str
    pushed_at: datetime | None = None


class Branch(Struct):
    ref: str
    sha: str
    repo: Repository | None = None  # None: the fork was deleted


class Pull(Struct):
    number: int
    state: str
    user: User
    head: Branch
    labels: list[Label]
    draft: bool = False


class Comment(Struct):
    id: int
    user: User | None
    html_url: str
    created_at: datetime
    body: str = ""


class Issue(Struct):
    number: int
    user: User | None = None
    state: str = "open"
    title: str = ""
    body: str | None = None
    pull_request: dict[str, object] | None = None


class Reaction(Struct):
    user: User | None


class Push(Struct):
    after: str
    timestamp: datetime


class CommitStatus(Struct):
    context: str
    state: str
    creator: User | None


class ApiJob(Struct):
    name: str
    conclusion: str | None
    html_url: str | None


class WorkflowRun(Struct):
    id: int
    event: str
    status: str | None
    conclusion: str | None
    display_title: str
    head_branch: str | None
    workflow_id: int
    path: str
    run_number: int
    html_url: str
    created_at: datetime
    run_started_at: datetime | None = None
    run_attempt: int = 1

    @property
    def started_at(self) -> datetime:
        """Of its latest attempt."""
        return self.run_started_at or self.created_at

    @property
    def file(self) -> str:
        """Its workflow's. The path may end in @REF."""
        return self.path.partition("@")[0].removeprefix(".github/workflows/")


class ArtifactOrigin(Struct):
    id: int | None = None
    head_branch: str | None = None


class Artifact(Struct):
    id: int
    expired: bool
    created_at: datetime | None
    workflow_run: ArtifactOrigin | None = None


class Access(Struct):
    permission: str  # `maintain` comes as `write`


class Content(Struct):
    content: str  # base64, broken into lines; empty for a file over 1 MB
    size: int


class TreeEntry(Struct):
    path: str
    type: str


class GitTree(Struct):
    tree: list[TreeEntry]
    truncated: bool


class CommentEvent(Struct):
    action: str
    issue: Issue
    comment: Comment
    repository: Repository
    changes: dict[str, dict[str, str]] = {}
