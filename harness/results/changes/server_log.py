"""What SGLang's own log says of a launch: its flags, its model, its memory and its speed."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from statistics import median

from harness.diagnose.argument_dump import every_setting, model_at
from harness.engines.log_lines import ARGUMENT_DUMP
from harness.engines.logged_sizes import communicators_gib, graphs_gib, weights_and_pools_gib
from harness.engines.memory_lines import read_memory_lines
from harness.results.changes.conditions import (
    COMMUNICATORS_GIB,
    FREE_GIB,
    FREE_HOST_GIB,
    IS_CUT_SHORT,
    KV_TOKENS,
    TOKENIZER,
    Conditions,
    Facts,
    Topic,
    without_incidentals,
)

MAX_DUMP_CHARACTERS = 1 << 17
MAX_LINE_BYTES = 1 << 20

# A traceback may quote `server_args=server_args`.
_DUMP = re.compile(ARGUMENT_DUMP + r"(ServerArgs\(|\{)")
_MEMORY_LINE = re.compile(r"avail mem=|mem usage=|max_total_num_tokens=")
_NCCL = re.compile(r"sglang is using nccl==([\w.]+)")
_RECORD = re.compile(r"\[\d{4}-\d\d-\d\d ")
_NUMBER = r"(\d{1,15}(?:\.\d+)?)"
_METRICS = {
    "load_weights_s": re.compile(rf"Load weight end\. elapsed={_NUMBER}"),
    "prefill_tps": re.compile(rf"input throughput \(token/s\): {_NUMBER}"),
    "decode_tps": re.compile(rf"gen throughput \(token/s\): {_NUMBER}"),
    "accept_length": re.compile(rf"accept len: {_NUMBER}"),
}
_LINE_OF_INTEREST = re.compile(r"mem=|usage=|num_tokens=|nccl==|\(token/s\)")


@dataclass(eq=False)
class LoggedLaunch:
    dump: str = ""
    memory_lines: list[str] = field(default_factory=list)
    nccl: str | None = None
    readings: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    has_allocated: bool = False  # all that start-up takes

    def read(self, line: str) -> None:
        if not self.has_allocated and _MEMORY_LINE.search(line):
            self.memory_lines.append(line)
            self.has_allocated = "max_total_num_tokens=" in line
        if match := _NCCL.search(line):
            self.nccl = match[1]
        for name, pattern in _METRICS.items():
            if match := pattern.search(line):
                self.readings[name].append(float(match[1]))

    def metrics(self) -> dict[str, float]:
        return {name: round(median(values), 3) for name, values in self.readings.items()}

    def conditions(self) -> Conditions:
        settings, is_whole = every_setting(self.dump)
        found: Conditions = {Topic.MEMORY: self._memory(settings.get("device") == "cpu")}
        if settings:
            found[Topic.RESOLVED] = without_incidentals(settings, "flags")
            found[Topic.RESOLVED][IS_CUT_SHORT] = not is_whole
            found[Topic.MODEL] = _model(settings)
        if self.nccl:
            found[Topic.PACKAGES] = {"nccl": self.nccl}
        return found

    def _memory(self, is_cpu: bool) -> Facts:
        lines = self.memory_lines
        log, (weights, pools) = read_memory_lines(lines), weights_and_pools_gib(lines)
        facts: Facts = {FREE_HOST_GIB: log.free_before_load_gib, KV_TOKENS: log.kv_tokens}
        if not is_cpu:  # there each phase's figure holds whatever else the machine did meanwhile
            facts[FREE_GIB] = facts.pop(FREE_HOST_GIB)
            facts |= {COMMUNICATORS_GIB: communicators_gib(lines), "pools": pools}
            # A phase that was cut short would seem to have shrunk.
            if pools is not None or not self._is_loading():
                facts["weights"] = weights
            if self.has_allocated:
                facts["graphs"] = graphs_gib(lines)
        return {name: value for name, value in facts.items() if value is not None}

    def _is_loading(self) -> bool:
        text = "".join(self.memory_lines)
        return text.count("Load weight begin") > text.count("Load weight end")


class LaunchSplitter:
    """Reads a log that may hold several launches, as a CI job's does."""

    def __init__(self) -> None:
        self._launches, self._is_in_dump = [LoggedLaunch()], False

    @property
    def launches(self) -> list[LoggedLaunch]:
        """An excerpt may begin after its dump."""
        return self._launches[1:] or [each for each in self._launches if each.memory_lines]

    def read(self, line: str) -> None:
        launch, line = self._launches[-1], line.rstrip("\r\n")
        if _DUMP.search(line):
            self._launches.append(LoggedLaunch(dump=line))
            self._is_in_dump = True
            return
        self._is_in_dump = self._is_in_dump and not _RECORD.search(line)
        if self._is_in_dump:
            launch.dump += line  # it may be wrapped, and what follows its end is ignored
            self._is_in_dump = len(launch.dump) < MAX_DUMP_CHARACTERS
        if _LINE_OF_INTEREST.search(line):
            launch.read(line)

    def passing(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """Reads the chunks on their way to another reader."""
        rest = b""
        for chunk in chunks:
            *lines, rest = (rest[:MAX_LINE_BYTES] + chunk).split(b"\n")
            for line in lines:
                self.read(line.decode(errors="replace"))
            yield chunk
        self.read(rest.decode(errors="replace"))


def _model(settings: Facts) -> Facts:
    name, revision = model_at(settings.get("model_path"), settings.get("revision"))
    draft, draft_revision = model_at(
        settings.get("speculative_draft_model_path"),
        settings.get("speculative_draft_model_revision"),
    )
    if draft in (name, None):  # MTP's draft is in the model's own checkpoint
        draft = draft_revision = None
    tokenizer, _ = model_at(settings.get("tokenizer_path"), None)
    facts: Facts = {"name": name, "revision": revision, "draft": draft}
    facts |= {"draft revision": draft_revision, TOKENIZER: None if tokenizer == name else tokenizer}
    return facts
