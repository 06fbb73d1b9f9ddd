"""The records that every report is made from. Stored as JSON, each with a format version."""

from datetime import UTC, datetime
from typing import Literal

import msgspec

from harness.core.change import Change
from harness.core.links import Links
from harness.core.memory_record import MemoryRecord
from harness.core.usage import Usage

METRIC_PREFIX = "metric:"  # of a JUnit property
OPTION_PREFIX = "run_option:"  # the same, before the index of one of Attempt.options
ENGINE_ARG, LIMIT_OPTIONS = "--engine-arg", ("--free-gib", "--start-timeout", "--stall")
LAUNCH_METRICS = ("startup_s", "ttft_ms", "least_headroom_gib", "measured_gib", "assumed_gib")
LOG_ALONE = "log alone"  # the source of a proposed fraction
SOLO_REGRESSIONS = ("memory-check", "speed-check")  # signatures
# The metrics of a solo run that give one phase's memory, apart from the pools.
SOLO_PHASES = {
    "context_gib": "the start, before the weights,",
    "weights_gib": "loading the weights",
    "buffers_gib": "allocating buffers",
    "graphs_gib": "capturing graphs",
    "start_peak_gib": "a passing peak in start-up",
    "serving_gib": "serving the load",
}

Mode = Literal["real", "rehearsal", "solo", "cpu"]
Outcome = Literal["passed", "failed", "error", "skipped", "not-run", "quarantined"]
FAILURES = ("failed", "error", "quarantined")
CATEGORIES = (
    *("gpu-oom", "kv-pool-too-small", "gpu-busy", "host-oom", "shm-exhausted", "disk-full"),
    *("illegal-memory-access", "device-assert", "kernel-arch-mismatch", "driver-mismatch"),
    *("gpu-hardware", "collective-timeout", "scheduler-watchdog", "ep-timeout", "stall"),
    *("host-limit", "kernel-error", "graph-capture"),
    *("rdma-setup", "network-fault", "port-in-use", "kv-transfer"),
    *("model-download", "weight-load", "bad-config", "import-error", "version-skew", "jit-compile"),
    *("accuracy", "performance", "nan-output", "engine-bug", "rank-died", "unknown"),
)


def timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


class Fraction(msgspec.Struct, frozen=True):
    """A value of --mem-fraction-static, and who chose it."""

    value: float | None
    source: str

    def __str__(self) -> str:
        if not self.value:
            return self.source
        return f"{self.value:g} ({self.source})"


class EngineSource(msgspec.Struct, frozen=True):
    """The SGLang that Python imports."""

    folder: str
    version: str | None = None
    commit: str | None = None  # if that folder is in a checkout

    def __str__(self) -> str:
        words = ["SGLang"]
        if self.version:
            words.append(self.version)
        words.append(f"from {self.folder}")
        if self.commit:
            words.append(f"at {self.commit[:10]}")
        return " ".join(words)


class Quote(msgspec.Struct, frozen=True):
    source: str
    line: int
    text: str


class Suspect(msgspec.Struct, frozen=True):
    """A process that the watchdog holds responsible."""

    pid: int
    rank: int | None
    rank_label: str | None
    reason: str
    node: str | None = None


class Diagnosis(msgspec.Struct, kw_only=True):
    category: str = "none"
    signature: str | None = None
    summary: str = "nothing failed"
    role: str | None = None  # of a disaggregated launch; `rank` then counts within that role
    rank: int | None = None  # the global rank at fault, never one that only reported the fault
    rank_label: str | None = None
    reported_by: list[str] = []
    facts: dict[str, int | float | str] = {}
    fingerprint: str | None = None
    advice: str = ""
    retryable: bool = False
    evidence: list[Quote] = []  # the cause first
    notes: list[str] = []

    @property
    def proposal(self) -> Fraction | None:
        """The fraction to try next."""
        if not isinstance(value := self.facts.get("suggested_fraction"), float):
            return None
        return Fraction(value, str(self.facts.get("suggested_by", LOG_ALONE)))

    @property
    def lacking_gib(self) -> float:
        """For the allocation that failed, as far as its message says."""
        numbers = {name: fact for name, fact in self.facts.items() if not isinstance(fact, str)}
        return max(numbers.get("requested_gib", 0) - numbers.get("free_gib", 0), 0)


class AssumedMemory(msgspec.Struct, frozen=True):
    """The planner's estimate of something that a solo rank cannot allocate."""

    name: str
    phase: str  # start, loading or buffers
    gib: float
    uncertainty_gib: float

    def __str__(self) -> str:
        return f"{self.gib:.2f} ± {self.uncertainty_gib:.2f} GiB for the {self.name}"


class SoloRecord(msgspec.Struct, kw_only=True):
    """What a solo launch stands for."""

    real_command: list[str]  # without an address
    usable_gib: float | None = None  # of the runner's card
    stand_in_card: str | None = None  # the GPU that it ran on, if that is not the runner's kind
    excess_gib: float = 0  # by which that GPU is larger, and which is filled
    assumed: list[AssumedMemory] = []

    @property
    def uncertainty_gib(self) -> float:
        return round(sum(each.uncertainty_gib for each in self.assumed), 2)

    def assumed_gib(self, phase: str | None = None) -> float:
        return round(sum(each.gib for each in self.assumed if phase in (None, each.phase)), 2)


class Attempt(msgspec.Struct, kw_only=True):
    """One start of one launch: attempt.json."""

    format: int = 1
    launch: str
    variant: str
    model: str
    revision: str | None = None
    draft: str | None = None  # as the test's MTP names it, like the next
    draft_revision: str | None = None
    runner: str
    mode: Mode
    folder: str = ""  # relative to the run's output folder
    role: str | None = None  # if this folder is one role's, inside a disaggregated attempt's
    roles: list[str] = []  # of a disaggregated attempt, each with a folder of that name
    started_at: str = ""
    state: Literal["starting", "serving", "stopped", "failed", "interrupted"] = "starting"
    error: str | None = None
    diagnosis: Diagnosis | None = None
    suspects: list[Suspect] = []
    test_diagnosis: Diagnosis | None = None  # of the first test that failed on a healthy server
    engine_version: str | None = None
    engine: EngineSource | None = None
    url: str | None = None
    external: bool = False  # the server was already running
    options: list[str] = []  # of the command line, as far as they change the launch
    commands: list[list[str]] = []
    fraction: Fraction = Fraction(None, "engine default")
    substitutions: list[str] = []
    solo: SoloRecord | None = None
    gpus: list[str] = []  # UUIDs
    machine: str | None = None  # the lowest UUID among the machine's GPUs, or its Slurm nodes
    nodes: list[str] = []  # under Slurm
    slurm_job: str | None = None
    queued_s: float | None = None
    phases_s: dict[str, float] = {}  # when each start-up phase began
    startup_s: float | None = None
    ttft_ms: float | None = None  # through the router, of a disaggregated launch that was idle
    peak_used_gib: float | None = None
    least_headroom_gib: float | None = None  # on the fullest GPU, in a real or a solo run
    # Of a solo rank at its peak: what it allocated itself, and the filler beside that.
    measured_gib: float | None = None
    assumed_gib: float | None = None
    memory: MemoryRecord | None = None  # in a real or a solo run
    warnings: list[str] = []
    host_warnings: list[str] = []
    unreleased: list[str] = []  # GPU memory that had not returned when the wait for it ended

    def __post_init__(self) -> None:
        # Each names a folder that is then read, and the record may be anyone's.
        self.roles = [role for role in self.roles if role.isalnum()]

    @property
    def metrics(self) -> dict[str, float]:
        values = {name: getattr(self, name) for name in LAUNCH_METRICS}
        # What was left when an allocation failed, or before a start was over, is no headroom.
        if self.state in ("failed", "interrupted"):
            del values["least_headroom_gib"], values["measured_gib"]
        return {name: value for name, value in values.items() if value is not None}

    @property
    def is_solo_regression(self) -> bool:
        """Such a failure comes from a comparison with main, so no replay alone would show it."""
        diagnosis = self.diagnosis or self.test_diagnosis
        return bool(self.solo and diagnosis and diagnosis.signature in SOLO_REGRESSIONS)

    @property
    def solo_account(self) -> list[str]:
        """How much of a solo launch was measured and how much assumed, and all that it changed."""
        if not self.solo or self.assumed_gib is None:
            return self.substitutions
        account = f"{self.assumed_gib:.2f} ± {self.solo.uncertainty_gib:.2f} GiB was assumed"
        if self.measured_gib is not None:
            account = f"{self.measured_gib:.2f} GiB was measured, and {account}"
        return [f"memory: {account}", *self.substitutions]


class Sample(msgspec.Struct):
    """A prompt's log-probabilities, and its greedy continuation. None stands for NaN."""

    prompt_logprobs: list[float | None]
    token_ids: list[int]
    logprobs: list[float | None]
    top_logprobs: list[dict[int, float | None]]  # the likeliest tokens at each step
    prompt_ids: list[int] = []


class Parity(msgspec.Struct):
    """One call of `checks.parity`, with all that another process needs to judge it."""

    baseline: str  # a launch's id
    probe: str  # a digest of the prompts
    tolerance: float  # the most that the mean gap may be
    samples: list[Sample]
    is_waiting: bool = False
    follows_noise: bool = False  # whether the baseline's noise may tighten the limit
    usual_limit: float | None = None  # from this test's past runs, which may tighten it too
    noise: float | None = None  # set on a baseline, unless it was too high to trust


class Result(msgspec.Struct, kw_only=True):
    """The verdict on one test. `error` means that the machine is at fault."""

    id: str
    launch: str | None = None
    outcome: Outcome = "not-run"
    message: str = ""
    details: str = ""
    # Why there is no verdict: the run ended before the test did, or its shard left no results.
    incomplete: Literal["unfinished", "lost"] | None = None
    seconds: float = 0
    call_seconds: float | None = None  # without its server's start and end
    attempt: str | None = None  # Attempt.folder
    servers: list[str] = []  # of a part of SGLang's files: each server's attempt, in order
    leases: list[str] = []  # the folders of the jobs that may have held GPUs for it
    earlier_leases: list[str] = []  # the same, of tries that were repeated
    url: str | None = None  # of its CI run
    engine: EngineSource | None = None
    diagnosis: Diagnosis | None = None
    flaky: bool = False  # it passed, but only on a second start or in a rerun
    metrics: dict[str, float] = {}
    notes: list[str] = []
    status_on_main: str | None = msgspec.field(default=None, name="precedent")
    is_known: bool = False  # main's latest run failed in the same way
    changes: list[Change] = []  # the likeliest, since main's last pass
    links: Links | None = None
    quarantine: str | None = None  # the entry in force
    parities: list[Parity] = []

    @property
    def folders(self) -> list[str]:
        """Of the attempts that its verdict rests on."""
        return self.servers or list(filter(None, [self.attempt]))

    @property
    def is_waiting(self) -> bool:
        """Whether only a missing parity baseline keeps it from a verdict."""
        return any(parity.is_waiting for parity in self.parities)


class Selection(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """The arguments that chose the tests of a plan or a run."""

    paths: list[str] = []
    suite: str | None = None
    variants: list[str] | None = None
    hw: str | None = None
    nightly: bool = False


class Partition(msgspec.Struct):
    seconds: float
    tests: list[str]  # ids of launches, or SGLang's files


class ShardPlan(msgspec.Struct, kw_only=True):
    """What `partition --out` writes."""

    format: int = 1
    runner: str | None
    selection: Selection
    partitions: list[Partition]
    solo: bool = False  # its shards run in solo mode
    made_at: str | None = None  # once written to a file; it tells one plan from the next


class Run(msgspec.Struct, kw_only=True):
    """results.json."""

    format: int = 2
    runner: str
    mode: Mode
    started_at: str
    commit: str | None = None  # the project's, for a shard or a rerun
    finished: bool = False
    results: list[Result] = []
    attempts: dict[str, Attempt] = {}  # by folder
    leases: dict[str, Usage] = {}  # the same
    selection: Selection | None = None  # where SGLang's files, a shard or a rerun need it
    plan: ShardPlan | None = None  # if it is a shard, or was merged from shards
    units: list[str] = []  # the launches and files that a shard or a rerun was given

    def __post_init__(self) -> None:
        if self.format == 1:
            for result in self.results:
                _upgrade_from_format_1(result)
            self.format = 2


def _upgrade_from_format_1(result: Result) -> None:
    """Format 1 had no `incomplete`. These are the messages that it wrote, so they never change."""
    if result.message == "the run ended before this test finished":
        result.incomplete = "unfinished"
    elif result.id == result.launch and result.message.endswith("left no results"):
        result.incomplete = "lost"
