"""From the files that a comment names to launches on runners.

Variants are known only by importing a test, which is the pull request's code. So the bot finds
the files by name, an unprivileged job lists them, and the list comes back as untrusted data.
"""

import re
from collections import defaultdict
from collections.abc import Collection

import msgspec
from msgspec.structs import replace

from harness.bot.named_files import PLAIN_ID
from harness.bot.orders import RerunOrder
from harness.bot.refusal import RefusalError, quoted, unknown_name
from harness.core.ids import covers

# A suite's name reaches a workflow too, so it has the same limits as an id.
_SUITE = re.compile(r"\w[\w.-]{0,99}", re.ASCII)


class ListedLaunch(msgspec.Struct):
    id: str
    file: str
    variant: str | None
    suite: str
    runners: list[str]
    disabled: str | None = None
    items: list[str] = []


class ListedServer(msgspec.Struct):
    id: str
    file: str
    part: str  # the id under which it runs and has its result
    runners: list[str]
    variant: str | None = None


class Listing(msgspec.Struct):
    """What `list --json` prints. It has `launches` with `--launches`."""

    tests: list[ListedLaunch]
    launches: list[ListedServer] = []


class Target(msgspec.Struct):
    """One row of the workflow's matrix."""

    runner: str
    suite: str
    tests: str


def choose_targets(order: RerunOrder, listing: Listing, known: Collection[str]) -> list[Target]:
    named = [entry for spec in order.tests.split() for entry in _entries(spec, order, listing)]
    if not (enabled := [entry for entry in named if entry.disabled is None]):
        reason = next((entry.disabled for entry in named), "") or "no reason given"
        raise RefusalError(f"That is disabled: {quoted(reason)}")
    if not (entries := [entry for entry in enabled if order.variant in (None, entry.variant)]):
        raise unknown_name(
            "variant", order.variant or "", [e.variant for e in enabled if e.variant]
        )
    if not (runners := [runner for entry in entries for runner in entry.runners]):
        raise RefusalError("That names no runner. Register it with `stage` and `runner_config`.")
    if order.runner and order.runner not in runners:
        raise unknown_name("runner", order.runner, runners)
    ids: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    suite_of: dict[tuple[str, str], str] = {}
    for entry in entries:
        if not (PLAIN_ID.fullmatch(entry.id) and _SUITE.fullmatch(entry.suite)):
            raise RefusalError(f"{quoted(entry.id)} or its suite has a name that is not plain.")
        for runner in filter(lambda name: order.runner in (None, name), entry.runners):
            if runner not in known:  # or a test could pick any machine by its label
                problem = f"The default branch has no runner profile {quoted(runner)}."
                raise RefusalError(f"{problem} Add one, or choose another with `--runner`.")
            # One of SGLang's files is listed once for each of its suites, and runs in the first.
            suite = suite_of.setdefault((runner, entry.id), entry.suite)
            ids[runner, suite][entry.id] = None
    return [Target(runner, suite, " ".join(tests)) for (runner, suite), tests in ids.items()]


def _entries(spec: str, order: RerunOrder, listing: Listing) -> list[ListedLaunch]:
    """A selector picks whole launches."""
    if not (of_file := [entry for entry in listing.tests if covers(entry.file, spec)]):
        raise RefusalError(f"{quoted(spec)} registers no test.")
    if spec.endswith("]") or order.variant:
        of_file = [each for entry in of_file for each in _with_its_servers(entry, listing)]
    found = [e for e in of_file if any(covers(spec, id) for id in (e.id, *e.items))]
    found += [e for e in of_file if e.variant is None and spec.startswith(f"{e.file}::")]
    if not found:
        if "::" in spec:
            ids = [id for entry in of_file for id in entry.items]
        else:
            ids = [entry.id for entry in of_file]
        raise unknown_name("test", spec, ids)
    return found


def _with_its_servers(entry: ListedLaunch, listing: Listing) -> list[ListedLaunch]:
    """One of SGLang's files as its launches. Each is selected by its own id or by its part's."""
    servers = [server for server in listing.launches if server.file == entry.file]
    if entry.variant is not None or entry.disabled is not None or not servers:
        return [entry]
    launches = []
    for server in servers:
        name = server.variant or server.part.removeprefix(entry.file).strip("[]")
        runners = [r for r in entry.runners if r in server.runners]
        if not set(entry.runners) & {r for each in servers for r in each.runners}:
            runners = entry.runners  # the label is none of a profile's, or the file names none
        launch = replace(entry, id=server.part, variant=name, runners=runners, items=[server.id])
        launches.append(launch)
    return launches
