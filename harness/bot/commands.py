"""A comment's first line, as a command."""

import re
import unicodedata
from dataclasses import dataclass, field
from difflib import get_close_matches

from harness.bot.refusal import RefusalError, quoted

TAG, RERUN_FAILED, TAG_AND_RERUN = "/tag-run-ci-label", "/rerun-failed-ci", "/tag-and-rerun-ci"
RERUN_TEST, RERUN_GROUP = "/rerun-test", "/rerun-group"
MAX_LINE = 4000

USAGE = {
    TAG: "[extra] [COMMIT]",
    TAG_AND_RERUN: "[extra] [COMMIT]",
    RERUN_FAILED: "[COMMIT]",
    RERUN_TEST: "TEST... [--variant NAME] [--runner NAME] [COMMIT]",
    RERUN_GROUP: "FOLDER... [--variant NAME] [--runner NAME] [COMMIT]",
}
# Commands that SGLang's bot has had in the past.
_OTHER_NAMES = {"/rerun-ut": RERUN_TEST, "/rerun-stage": RERUN_GROUP, "/run-cpu-ci": RERUN_TEST}
_OTHER_NAMES |= dict.fromkeys(("/run-ci", "/run-extra-ci", "/run-full-ci"), TAG_AND_RERUN)
_NAME = re.compile(r"[\w+.][\w+.-]{0,99}", re.ASCII)


@dataclass
class SlashCommand:
    name: str
    extra: bool = False
    commit: str | None = None
    specs: list[str] = field(default_factory=list)
    options: dict[str, str] = field(default_factory=dict)  # variant, runner


def command_line(body: str) -> str | None:
    """The first line, if it is one of our commands or a typo of one."""
    # Pasted text brings direction marks and zero-width spaces with it.
    text = "".join(char for char in body if unicodedata.category(char) != "Cf").strip()
    if not text or not _meant(text.split()[0]):
        return None
    return text.splitlines()[0].strip()


def parse_command(line: str) -> SlashCommand:
    name, *words = line.split()
    if name.lower() not in USAGE:
        raise RefusalError(f"{quoted(name)} is not a command. Did you mean `{_meant(name)}`?")
    if len(line) > MAX_LINE:
        raise RefusalError(f"A command may have up to {MAX_LINE} characters.")
    command, rest = SlashCommand(name.lower()), (word.strip("`'\",") for word in words)
    takes_tests = command.name in (RERUN_TEST, RERUN_GROUP)
    for word in filter(None, rest):
        option, _, value = word.partition("=")
        if re.fullmatch(r"[0-9a-f]{7,64}", word, re.IGNORECASE):
            if len(word) < 40 or command.commit:  # a short one is cheap to counterfeit
                raise _misuse(command, "Name one commit, with all 40 of its digits.")
            command.commit = word.lower()
        elif word.lower() == "extra" and command.name in (TAG, TAG_AND_RERUN):
            command.extra = True
        elif takes_tests and option in ("--variant", "--runner"):
            value = value or next(rest, "")
            if not _NAME.fullmatch(value) or option[2:] in command.options:
                raise _misuse(command, f"`{option}` takes one name.")
            command.options[option[2:]] = value
        elif takes_tests and not word.startswith("-"):
            command.specs.append(word)
        elif not _is_remark(word.lower()):
            raise _misuse(command, f"{quoted(word)} is not understood.")
    if takes_tests and not command.specs:
        raise _misuse(command, "Say what to rerun.")
    return command


def _is_remark(word: str) -> bool:
    """A word to ignore, such as "again", as SGLang's bot does. A mistyped argument is not one."""
    is_botched = re.search("^-|[0-9a-f]{7}", word) or get_close_matches(word, ["extra"], cutoff=0.7)
    return not is_botched


def _meant(word: str) -> str | None:
    if not word.startswith("/"):
        return None
    word = word.lower()[:40]
    close = [name for name in USAGE if name.startswith(f"{word}-")]
    close += get_close_matches(word, [*USAGE, *_OTHER_NAMES], n=1, cutoff=0.8)
    if not close:
        return None
    return _OTHER_NAMES.get(close[0], close[0])


def _misuse(command: SlashCommand, problem: str) -> RefusalError:
    return RefusalError(f"{problem} Usage: `{command.name} {USAGE[command.name]}`")
