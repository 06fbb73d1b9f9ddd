import re
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field

from harness.core.errors import InputError
from harness.core.model import Model
from harness.core.per_runner import Args, Env, PerRunner, check_args_and_env
from harness.core.validation import check_count, check_fraction, check_runner_names

# A name is part of a pytest id, a folder and a shell command.
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9+._-]{0,99}")


@dataclass(frozen=True)
class MTP:
    """Speculative decoding with the model's own multi-token-prediction layer, or with `draft`."""

    steps: int = 3
    _: KW_ONLY
    topk: int = 1
    draft_tokens: int | None = None  # steps + 1 unless given
    draft: str | Model | None = None
    algorithm: str = "EAGLE"

    def __post_init__(self) -> None:
        check_count("steps", self.steps)
        check_count("topk", self.topk)
        if self.draft_tokens is not None:
            check_count("draft_tokens", self.draft_tokens)
        if not isinstance(self.algorithm, str) or not self.algorithm.isidentifier():
            raise InputError(f"algorithm takes a name such as EAGLE3, not {self.algorithm!r}")
        if (draft := draft_of(self)) and (draft.args or draft.env):
            raise InputError("a draft takes no args or env; give them to the variant")


def draft_of(mtp: MTP | None) -> Model | None:
    if not mtp or mtp.draft is None:
        return None
    if isinstance(mtp.draft, Model):
        return mtp.draft
    return Model(mtp.draft)


@dataclass(frozen=True, kw_only=True)
class Variant:
    """One way to spread a model over GPUs.

    `dp` (DP attention) and `ep` (expert parallelism) divide the `tp` ranks.
    Each of the `pp` pipeline stages has `tp` ranks. `replicas` are whole copies of all that.
    """

    tp: int = 1
    dp: int = 1
    ep: int = 1
    pp: int = 1
    replicas: int = 1
    mtp: MTP | None = None
    name: str = ""
    args: Args = ()
    env: Env = field(default_factory=dict)
    mem_fraction: PerRunner[float] | None = None
    runners: Sequence[str] | None = None  # all of the file's unless given

    def __post_init__(self) -> None:
        for size in ("tp", "dp", "ep", "pp", "replicas"):
            check_count(size, getattr(self, size))
        for size in ("dp", "ep"):
            if self.tp % getattr(self, size):
                raise InputError(f"{size}={getattr(self, size)} must divide tp={self.tp}")
        if self.dp > 1 and self.replicas > 1:
            raise InputError("SGLang cannot combine DP attention (dp) with replicas")
        if self.mtp is not None and not isinstance(self.mtp, MTP):
            raise InputError(f"mtp takes MTP(steps=...), not {self.mtp!r}")
        if self.runners is not None:
            check_runner_names(self.runners)
        check_args_and_env(self.args, self.env)
        check_fraction("mem_fraction", self.mem_fraction)
        object.__setattr__(self, "name", self.name or self.layout)
        check_name(self.name)

    @property
    def ranks(self) -> int:
        return self.tp * self.pp * self.replicas

    @property
    def layout(self) -> str:
        """The parallel layout, such as TP8+DP8+MTP."""
        sizes = {"DP": self.dp, "EP": self.ep, "PP": self.pp, "R": self.replicas}
        parts = [f"TP{self.tp}", *(f"{label}{n}" for label, n in sizes.items() if n > 1)]
        if self.mtp:
            parts.append("MTP")
        return "+".join(parts)


def check_name(name: object) -> None:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise InputError(f"variant name {name!r}: use up to 100 letters, digits and +._-")
