"""Answer a comment: obey it once, or say why not."""

from contextlib import suppress
from hashlib import sha256

from harness.bot.client import GitHubError
from harness.bot.commands import command_line, parse_command
from harness.bot.github import GitHub, unless_status
from harness.bot.job import ActionsJob
from harness.bot.markers import marker
from harness.bot.payloads import CommentEvent
from harness.bot.refusal import RefusalError, quoted
from harness.bot.request import CommandRequest
from harness.core.errors import InputError


def handle_comment(job: ActionsJob, event: CommentEvent) -> str:
    """Returns what happened, for the log."""
    github, comment, number = job.github, event.comment, event.issue.number
    line = command_line(comment.body)
    is_by_person = comment.user and not comment.user.login.endswith("[bot]")
    if not line or not is_by_person or event.issue.pull_request is None:
        return "not a person's command on a pull request"
    # Others can edit a comment, and it would still bear its author's name and its first date.
    was = command_line(event.changes.get("body", {}).get("from", ""))
    if event.action == "edited" and line != was:
        return reply(
            github, number, comment.id, "An edit is not obeyed. Write a new comment.", line
        )
    if event.action != "created" or not github.claim(comment.id):
        return "nothing new in this comment"
    try:
        refusals = CommandRequest(
            job, comment, github.pull(number), parse_command(line)
        ).carry_out()
    except RefusalError as refusal:
        refusals = [str(refusal)]
    except (GitHubError, InputError) as error:
        with suppress(GitHubError):
            text = f"The bot failed: {quoted(str(error), 500)} Comment again once that is mended."
            reply(github, number, comment.id, text, line)
        raise
    if refusals:
        return reply(github, number, comment.id, "\n\n".join(refusals), line)
    return "done"


def reply(github: GitHub, number: int, comment: int, text: str, about: str) -> str:
    """Replies only once to a comment, unless its text has changed."""
    mark = marker("reply", comment, sha256(about.encode(errors="replace")).hexdigest()[:8])
    if not github.own_comment(number, mark):
        github.add_comment(number, mark, f"> {quoted(about)}\n\n{text}")
        with unless_status(404):
            github.react(comment, "confused")
    return f"refused: {text}"
