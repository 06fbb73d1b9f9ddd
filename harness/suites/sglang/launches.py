"""A server of one of SGLang's files as a launch, which can be planned, tuned and rehearsed."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from harness.core.disaggregated import ROLE_KINDS
from harness.core.errors import InputError
from harness.core.files import near
from harness.core.flags import Flags, render_flags
from harness.core.model import Model
from harness.core.registration import Launch, Registration
from harness.core.runner import Runner
from harness.core.variant import MTP, Variant
from harness.engines.command import DRAFT_MODEL_FLAGS, FRACTION_FLAG, OWNED_FLAGS
from harness.engines.disaggregation import NICS_FLAG
from harness.engines.memory.flag_reader import canonical
from harness.engines.server_command import ServerCommand
from harness.suites.sglang.discovery.findings import FoundServer
from harness.suites.sglang.discovery.trace import SCRATCH, UNKNOWN
from harness.suites.sglang.environment import ci_variables
from harness.suites.sglang.registration import FileRegistration

_MTP_ALGORITHMS = ("EAGLE", "NEXTN")
# A variant has no word for this, so it stays a flag, for the planner to read.
_NODES_FLAG = "--nnodes"
_FRACTION_WORDS = re.compile(r"mem.?frac", re.IGNORECASE)


def as_launch(
    name: str,
    command: ServerCommand,
    env: Mapping[str, str],
    file: FileRegistration,
    runners: Sequence[str],
) -> Launch:
    if not command.model:
        raise InputError("a router has no model")
    ep = command.size("--ep", "--ep-size", "--expert-parallel-size")
    variant = Variant(
        tp=command.tp,
        dp=command.dp,
        ep=ep,
        pp=command.pp,
        replicas=command.replicas,
        mtp=_mtp_of(command),
        name=name,
        args=render_flags(_own_flags(command)),
        env={k: v for k, v in env.items() if k.isidentifier() and k != "CUDA_VISIBLE_DEVICES"},
    )
    source = command.model
    if source.startswith(".") and file.file.startswith("test/"):  # where such a file runs
        source = f"./{os.path.normpath(f'test/{source}')}"
    model = Model(source, revision=command.value("--revision"))
    registration = Registration(model, [variant], list(runners), file.suite)
    return Launch(file.file, registration, variant, is_discovered=True)


def launch_on(runner: Runner, server: FoundServer, file: FileRegistration) -> Launch:
    env = env_on(runner, server.env, file)
    return as_launch(server.name, server.command, env, file, [runner.name])


def env_on(runner: Runner, own: Mapping[str, str], file: FileRegistration) -> dict[str, str]:
    """With the variables of SGLang's CI as the server would inherit them here."""
    usual = ci_variables(file, runner.name, runner.gpu_name)
    inherited = {k: runner.env.get(k) or os.environ.get(k) or v for k, v in usual.items()}
    return inherited | dict(own)


def why_not_alone(server: FoundServer, is_rehearsal: bool = False) -> str | None:
    """Why the harness cannot start this server without its file."""
    command = server.command
    can_run_alone = command.role in ROLE_KINDS and not is_rehearsal
    if command.role != "plain" and not can_run_alone:
        return f"a {command.role} server needs its peers"
    if command.size(_NODES_FLAG) > 1:
        return "it has several nodes"
    for text in (*command.words, *server.env.values()):
        if SCRATCH in text or UNKNOWN in text:
            return f"it needs a file or a value that its test makes as it runs: {text[:80]}"
    return None


def fraction_lines(server: FoundServer, own_file: Path, others: Sequence[Path]) -> list[str]:
    """Where its fraction is written: in its class, or else in its file, or else in a helper."""
    if not (value := "".join(_own_flags(server.command).get(FRACTION_FLAG, ()))):
        return []
    classes = {test.partition(".")[0] for test in server.tests}
    for path in (own_file, *others):
        with suppress(OSError):
            found = list(_lines_with(value, path))
            if own := [line for owner, line in found if owner in classes]:
                return own
            shared = [line for owner, line in found if not owner or path != own_file]
            if lines := shared or [line for _, line in found]:
                return lines
    return []


def _lines_with(value: str, path: Path) -> Iterator[tuple[str, str]]:
    """Each with its class. The value may stand on the line after the flag."""
    number_pattern = re.compile(rf"(?<![\d.]){re.escape(value)}0*(?![\d.])")
    owner = previous = ""
    for number, line in enumerate(path.read_text(errors="replace").splitlines(), start=1):
        if header := re.match(r"class (\w+)|def |\w+ =", line):
            owner = header[1] or ""
        if number_pattern.search(line) and _FRACTION_WORDS.search(previous + line):
            yield owner, f"{near(path)}:{number}: {line.strip()}"
        previous = line


def _own_flags(command: ServerCommand) -> Flags:
    """Without those that a variant or a lease stands for."""
    flags: Flags = {}
    for name, values in ServerCommand(command.program, tuple(command.args)).flags.items():
        (meaning,) = canonical({name: values})
        if meaning == FRACTION_FLAG:
            flags[FRACTION_FLAG] = values
        elif meaning == _NODES_FLAG:
            if values != ("1",):
                flags[name] = values
        elif meaning not in (*OWNED_FLAGS, NICS_FLAG):  # discovery saw no real NIC
            flags[name] = values
    return flags


def _mtp_of(command: ServerCommand) -> MTP | None:
    algorithm = command.value("--speculative-algorithm", "--speculative-algo") or ""
    if algorithm.upper() not in _MTP_ALGORITHMS or command.value(*DRAFT_MODEL_FLAGS):
        return None
    if not command.value("--speculative-num-steps"):
        return MTP()  # as SGLang chooses for these models
    return MTP(
        command.size("--speculative-num-steps"), topk=command.size("--speculative-eagle-topk")
    )
