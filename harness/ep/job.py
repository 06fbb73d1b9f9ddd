"""What the ranks are told to do. They read this too, so it needs only the standard library."""

import json
from dataclasses import asdict, dataclass
from typing import Literal, Self, get_args

from harness.core.errors import InputError, suggest

Backend = Literal["kernels", "torch", "deepep", "deepep-elastic"]
Mode = Literal["bf16", "fp8", "low-latency", "graph", "all-reduce"]
Operation = Literal["dispatch", "combine", "all-reduce"]
FaultKind = Literal["missing-rank", "dropped-signal", "flipped-bit"]

MODES_OF: dict[Backend, tuple[Mode, ...]] = {
    "kernels": get_args(Mode),
    "torch": ("bf16", "fp8", "all-reduce"),
    "deepep": ("bf16", "fp8"),
    "deepep-elastic": ("bf16", "fp8"),
}
FIXED_SLOT_MODES = ("low-latency", "graph")
FP8_MODES = ("fp8", *FIXED_SLOT_MODES)
FIXED_SLOTS = 128  # tokens of one rank, in those modes
SCALE_CHANNELS = 128

_LIMITS = {"tokens": 16384, "hidden": 32768, "experts": 4096, "topk": 16}


def check_choice(what: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise InputError(f"there is no {what} {value!r}; {suggest(str(value), choices)}")


@dataclass(frozen=True)
class EpShape:
    """DeepSeek-V3's, unless given."""

    tokens: int = 4096  # of each rank
    hidden: int = 7168
    experts: int = 256
    topk: int = 8

    def __post_init__(self) -> None:
        for name, limit in _LIMITS.items():
            if type(value := getattr(self, name)) is not int or not 1 <= value <= limit:
                raise InputError(f"{name} must be a whole number from 1 to {limit}, not {value!r}")
        if self.hidden % SCALE_CHANNELS:
            raise InputError(f"hidden must be a multiple of {SCALE_CHANNELS}, not {self.hidden}")
        if self.topk > self.experts:
            raise InputError(f"a token cannot choose {self.topk} of {self.experts} experts")

    def check_ranks(self, ranks: int) -> None:
        if self.experts % ranks:
            raise InputError(f"{self.experts} experts cannot be shared equally by {ranks} ranks")

    def tokens_in(self, mode: Mode) -> int:
        if mode in FIXED_SLOT_MODES:
            return min(self.tokens, FIXED_SLOTS)
        return self.tokens

    def row_bytes(self, is_fp8: bool) -> int:
        if is_fp8:
            return self.hidden + 4 * self.hidden // SCALE_CHANNELS
        return 2 * self.hidden


@dataclass(frozen=True)
class EpFault:
    kind: FaultKind
    rank: int = 1
    operation: Operation = "dispatch"

    def __post_init__(self) -> None:
        check_choice("fault", self.kind, get_args(FaultKind))
        check_choice("operation", self.operation, get_args(Operation))

    def __str__(self) -> str:
        return f"{self.kind}:{self.rank}:{self.operation}"

    def strikes(self, kind: FaultKind, rank: int, operation: str) -> bool:
        return (self.kind, self.rank, self.operation) == (kind, rank, operation)

    @classmethod
    def parse(cls, text: str) -> Self:
        kind, rank, operation = [*text.split(":", 2), "", ""][:3]
        if rank and not (rank.isascii() and rank.isdigit()):
            raise InputError(f"write a fault as KIND[:RANK[:OPERATION]], not {text!r}")
        return cls(kind, int(rank or cls.rank), operation or cls.operation)  # type: ignore[arg-type]


@dataclass(frozen=True)
class Place:
    node: int
    gpu: int | None  # among those leased on the node


@dataclass(frozen=True, kw_only=True)
class EpJob:
    task: Literal["check", "bench"]
    backend: Backend
    modes: list[Mode]
    sizes: list[int]  # ascending; a size of n uses the first n ranks
    places: list[Place]  # by rank
    shape: EpShape
    uses_streams: bool  # one process runs every rank
    timeout_s: float
    seed: int
    soak_rounds: int = 0
    fault: EpFault | None = None

    @property
    def shares_gpus(self) -> bool:
        return self.places[0].gpu is not None and len(set(self.places)) < len(self.places)

    @property
    def allows_neighbours(self) -> bool:
        """Another process on a GPU spoils only timings."""
        return self.task == "check"

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> Self:
        fields = json.loads(text)
        fields["places"] = [Place(**place) for place in fields["places"]]
        fields["shape"] = EpShape(**fields["shape"])
        if fields["fault"]:
            fields["fault"] = EpFault(**fields["fault"])
        return cls(**fields)
