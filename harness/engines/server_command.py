"""What a command line that someone else wrote says of the SGLang server that it starts."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import PurePath
from typing import Literal

from harness.core.flags import Flags
from harness.engines.flag_names import full_name

Role = Literal["plain", "prefill", "decode", "encoder", "router"]

_SERVER_MODULES = ("sglang.launch_server", "sglang.launch_pd_server")
_ROUTER_PACKAGE = "sglang_router."
_MODEL_FLAGS = ("--model-path", "--model")
# These differ from one machine to the next, and say nothing of what is tested.
_LIFTED_FLAGS = (*_MODEL_FLAGS, "--host", "--port", "--device", "--api-key")
_SHARES_RANKS = re.compile(r"--enable-(dp-attention|\S*prefill-c(p|ontext-parallel))")
_SHELL_OPERATORS = ("&", "&&", ";", "|", "||")


@dataclass(frozen=True)
class ServerCommand:
    program: str  # the module that it runs
    words: tuple[str, ...]  # after the program, with a flag and its value as two words

    @property
    def flags(self) -> Flags:
        return _as_flags(self.words)

    @property
    def model(self) -> str | None:
        return self.value(*_MODEL_FLAGS)

    @property
    def args(self) -> list[str]:
        """Without the model, the address, the device and the key."""
        kept, is_lifted = [], False
        for word in self.words:
            if word.startswith("--"):
                is_lifted = word in _LIFTED_FLAGS
            if not is_lifted:
                kept.append(word)
        return kept

    @property
    def role(self) -> Role:
        mode = self.value("--disaggregation-mode")
        if not self.model:
            return "router"
        if mode == "prefill":
            return "prefill"
        if mode == "decode":
            return "decode"
        if "--encoder-only" in self.words:
            return "encoder"
        return "plain"

    @property
    def tp(self) -> int:
        return self.size("--tp", "--tp-size", "--tensor-parallel-size")

    @property
    def pp(self) -> int:
        return self.size("--pp", "--pp-size", "--pipeline-parallel-size")

    @property
    def dp(self) -> int:
        """Of attention, within the TP ranks."""
        dp = self.size("--attn-dp-size", "--attention-data-parallel-size")
        if self._shares_ranks:
            return max(dp, self._dp_size)
        return dp

    @property
    def replicas(self) -> int:
        return 1 if self._shares_ranks else self._dp_size

    @property
    def gpus(self) -> int:
        """On this node."""
        if not self.model:
            return 0
        return self.tp * self.pp * self.replicas // self.size("--nnodes")

    def value(self, *names: str) -> str | None:
        """As for argparse, the last one counts, and a flag may be shortened."""
        found = None
        for name, values in self.flags.items():
            if values and (name in names or full_name(name) in names):
                found = values[0]
        return found

    def size(self, *names: str) -> int:
        text = self.value(*names) or ""
        return max(int(text), 1) if text.isdecimal() else 1

    @property
    def _dp_size(self) -> int:
        return self.size("--dp", "--dp-size", "--data-parallel-size")

    @property
    def _shares_ranks(self) -> bool:
        return any(map(_SHARES_RANKS.fullmatch, self.words))


def read_server_command(argv: Sequence[str]) -> ServerCommand | None:
    """None for any other program, even one that is given a server's flags."""
    for index, (first, second) in enumerate(pairwise(argv)):
        if first == "-m" and (second in _SERVER_MODULES or second.startswith(_ROUTER_PACKAGE)):
            program = second
        elif second == "serve" and PurePath(first).name in ("sglang", "sglang.cli.main"):
            program = _SERVER_MODULES[0]
        else:
            continue
        command = ServerCommand(program, _words_of(argv[index + 2 :]))
        if command.model or program.startswith(_ROUTER_PACKAGE):
            return command
    return None


def with_flags(argv: Sequence[str], flags: Flags) -> list[str]:
    """`argv` with these flags at its end, in place of any that it had of the same names."""
    kept, is_replaced = [], False
    for word in argv:
        if word.startswith("--"):
            is_replaced = full_name(word.partition("=")[0]) in flags
        if not is_replaced:
            kept.append(word)
    return [*kept, *(word for name, values in flags.items() for word in (name, *values))]


def _words_of(arguments: Sequence[str]) -> tuple[str, ...]:
    words: list[str] = []
    if arguments and not arguments[0].startswith("-"):  # sglang serve MODEL
        words.append(_MODEL_FLAGS[0])
    for argument in arguments:
        if argument in _SHELL_OPERATORS or re.match(r"\d?>", argument):
            break
        if argument.startswith("--"):
            words += argument.split("=", 1)
        else:
            words.append(argument)
    return tuple(words)


def _as_flags(words: Sequence[str]) -> Flags:
    flags: Flags = {}
    name = None
    for word in words:
        if word.startswith("--"):
            name = word
            flags.pop(name, None)  # so that it comes after any other spelling of it
            flags[name] = ()
        elif name:
            flags[name] += (word,)
    return flags
