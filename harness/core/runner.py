"""Runner profiles: one TOML file per type of machine."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from harness.core import secrets
from harness.core.errors import InputError, suggest
from harness.core.files import convert, read_toml
from harness.core.flags import parse_flags
from harness.core.paths import shipped
from harness.core.per_runner import check_variables

CPU = "cpu"

Count = Annotated[int, msgspec.Meta(ge=0)]
Positive = Annotated[float, msgspec.Meta(gt=0, le=1e9)]


class Runner(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    format: Literal[1] = 1
    name: str
    gpus: Count  # in each node
    nodes: Annotated[int, msgspec.Meta(ge=1, le=32)] = 1  # more than one means Slurm
    gpu_name: str = ""  # as NVML reports it
    gpu_memory_mib: Count = 0
    compute_capability: Positive | None = None  # for a card that the planner does not know
    # What one GPU's healthy link carries in one direction, in GB/s.
    nvlink_gbps: Positive | None = None
    rdma_gbps: Positive | None = None
    nvlink_domain_gpus: Count = 0  # where NVLink spans nodes, as in a rack of 72
    margin_gib: Positive = 2.0  # what should stay free on the fullest GPU
    start_timeout_s: Positive = 3600
    stall_timeout_s: Positive = 120  # under SGLang's own 300 s, which names the wrong rank
    startup_stall_timeout_s: Positive = 600
    # SGLang looks for SIGTERM every 5 s, and then gives its ranks 15 s.
    exit_timeout_s: Positive = 30
    release_timeout_s: Positive = 300
    node_timeout_s: Positive = 30
    idle_gib: Positive = 2
    engine_python: str | None = None
    args: list[str] = []
    env: dict[str, str] = {}
    models: dict[str, str] = {}  # hub id, or id@revision, to local folder
    salloc_args: list[str] = []
    srun_args: list[str] = []

    def __post_init__(self) -> None:
        if self.gpus and not self.gpu_name:
            raise InputError("a runner with GPUs needs gpu_name, as `nvidia-smi -L` prints it")
        if not self.gpu_name.isprintable():  # as when pasted from a web page
            raise InputError(f"gpu_name holds an invisible character: {self.gpu_name!r}")
        check_variables(self.env)
        secrets.learn(self.env, parse_flags(self.args))
        secrets.learn_arguments([*self.salloc_args, *self.srun_args])
        # Slurm would take any other word for the command to run.
        if stray := [arg for arg in self.salloc_args + self.srun_args if not arg.startswith("--")]:
            raise InputError(f"write Slurm's options as --name=value, not {stray[0]!r}")
        if "--no-shell" in self.salloc_args:
            raise InputError("with --no-shell, a Slurm job would outlive the harness")

    @property
    def is_cpu(self) -> bool:
        return self.gpus == 0

    @property
    def gpus_on_one_nvlink(self) -> int:
        return max(self.nvlink_domain_gpus, self.gpus, 1)

    def nodes_for(self, ranks: int) -> int:
        """The fewest nodes that can share the ranks equally. On CPUs, the most."""
        counts = [n for n in range(1, self.nodes + 1) if ranks % n == 0]
        if self.is_cpu:
            return counts[-1]
        if fitting := [n for n in counts if ranks <= n * self.gpus]:
            return fitting[0]
        if ranks > (total := self.nodes * self.gpus):
            raise InputError(f"needs {ranks} GPUs, and {self.name} has {total}")
        raise InputError(f"{ranks} ranks cannot be shared equally among nodes of {self.gpus} GPUs")


def load_runners(root: Path) -> dict[str, Runner]:
    """The shipped profiles, with the project's own laid over them key by key."""
    tables: dict[str, dict[str, Any]] = {}
    runners = {}
    for folder in (shipped("runners"), root / "runners"):
        for path in _profile_files(folder):
            name = path.stem.lower()
            tables[name] = _overlay(tables.get(name, {}), read_toml(path)) | {"name": name}
            runners[name] = convert(tables[name], Runner, path)
    return runners


def runner_named(name: str, runners: Mapping[str, Runner]) -> Runner:
    if name not in runners:
        raise InputError(f"no runner profile is named {name}; {suggest(name, runners)}")
    return runners[name]


def _profile_files(folder: Path) -> list[Path]:
    files = (path for path in folder.glob("[!.]*") if path.suffix.lower() == ".toml")
    return sorted(path for path in files if not path.stem.lower().endswith(".lock"))


def _overlay(base: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    tables = (key for key in base if isinstance(base[key], dict) and isinstance(own.get(key), dict))
    return base | own | {key: base[key] | own[key] for key in tables}
