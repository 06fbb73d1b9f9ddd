"""Turn the user's request into a job that fits the machine, without any I/O."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from harness.core.errors import InputError
from harness.core.validation import check_count, check_seconds
from harness.ep.job import MODES_OF, Backend, EpFault, EpJob, EpShape, Mode, Place, check_choice
from harness.ep.site import Site

SIZES = (2, 4, 8)
MAX_RANKS_ON_A_NODE = 16
CPU_SHAPE = EpShape(tokens=256, hidden=512)


@dataclass(frozen=True, kw_only=True)
class EpRequest:
    """None leaves the choice to the machine."""

    backend: Backend | None = None
    ranks: Sequence[int] | None = None
    modes: Sequence[Mode] | None = None
    streams: bool = False
    tokens: int | None = None
    hidden: int | None = None
    experts: int | None = None
    topk: int | None = None
    timeout_s: float = 10
    seed: int = 0
    repeat: int = 0
    inject: str | None = None

    def __post_init__(self) -> None:
        if self.backend is not None:
            check_choice("back end", self.backend, get_args(Backend))
        for name in ("ranks", "modes"):
            if (given := getattr(self, name)) is not None and not isinstance(given, list | tuple):
                raise InputError(f"{name} takes a list, not {given!r}")
        for mode in self.modes or ():
            check_choice("mode", mode, get_args(Mode))
        for count in (*(self.ranks or ()), self.repeat or 1):
            check_count("ranks and repeat", count)
        check_seconds("timeout_s", self.timeout_s)
        if self.timeout_s > 3600:
            raise InputError(f"a kernel may wait 3600 s at most, not {self.timeout_s:g}")
        if type(self.seed) is not int or not 0 <= self.seed < 1 << 63:
            raise InputError(f"seed must be a whole number from 0 to 2**63 - 1, not {self.seed!r}")


def arrange(task: Literal["check", "bench"], request: EpRequest, site: Site) -> EpJob:
    backend = _backend(request, site)
    fault = None
    if request.inject is not None:
        fault = EpFault.parse(request.inject)
    # Processes that share a GPU take turns at it, so only streams can be timed there.
    is_timed_on_one = task == "bench" and backend == "kernels" and site.total_gpus == 1
    uses_streams = request.streams or is_timed_on_one
    sizes = sorted(set(request.ranks or _default_sizes(task, site, uses_streams)))
    if task == "bench" and len(sizes) > 1:
        raise InputError("bench takes one number of ranks")
    job = EpJob(
        task=task,
        backend=backend,
        modes=_modes(task, backend, request.modes, fault),
        sizes=sizes[-1:] if fault else sizes,
        places=_places(sizes[-1], Site(1, 1) if uses_streams else site),
        shape=_shape(request, site, sizes),
        uses_streams=uses_streams,
        timeout_s=request.timeout_s,
        seed=request.seed,
        soak_rounds=request.repeat,
        fault=fault,
    )
    _check_possible(job)
    return job


def _backend(request: EpRequest, site: Site) -> Backend:
    backend = request.backend
    if not backend:
        backend = "kernels" if site.gpus and site.nodes == 1 else "torch"
    if backend != "torch" and not site.gpus:
        raise InputError(f"the {backend} back end needs a GPU; --backend torch runs on the CPU")
    if backend == "kernels" and site.nodes > 1:
        raise InputError("the kernels reach one node; use --backend torch or deepep across nodes")
    if request.streams and backend != "kernels":
        raise InputError(f"--streams is for the kernels, and this is the {backend} back end")
    return backend


def _default_sizes(task: str, site: Site, uses_streams: bool) -> list[int]:
    if site.total_gpus > 1 and not uses_streams:
        most = site.total_gpus
    elif task == "check" or uses_streams:  # the ranks share a device
        most = max(site.nodes, SIZES[-1])
    else:
        most = max(site.nodes, 2)
    if task == "bench":
        return [most]
    return [*(size for size in SIZES if size < most), most]


def _shape(request: EpRequest, site: Site, sizes: Sequence[int]) -> EpShape:
    usual = vars(EpShape() if site.gpus else CPU_SHAPE)
    # Seven GPUs must be checked too, and they cannot share 256 experts.
    experts = usual["experts"]
    if (multiple := math.lcm(*sizes)) <= experts:
        experts -= experts % multiple
    given = {name: value for name in usual if (value := getattr(request, name)) is not None}
    shape = EpShape(**usual | {"experts": experts} | given)
    for size in sizes:
        shape.check_ranks(size)
    return shape


def _modes(
    task: str, backend: Backend, asked: Sequence[Mode] | None, fault: EpFault | None
) -> list[Mode]:
    # A bench replays graphs in every mode.
    known = [mode for mode in MODES_OF[backend] if task == "check" or mode != "graph"]
    if unknown := [mode for mode in asked or () if mode not in known]:
        raise InputError(f"{task} on {backend} has no {unknown[0]}; it has {', '.join(known)}")
    modes = [mode for mode in known if not asked or mode in asked]
    if not fault:
        return modes
    is_reduce = fault.operation == "all-reduce"
    if not (struck := [mode for mode in modes if (mode == "all-reduce") == is_reduce]):
        raise InputError(f"{', '.join(modes)} has no {fault.operation} to inject a fault into")
    return struck[:1]


def _places(ranks: int, site: Site) -> list[Place]:
    if ranks % site.nodes:
        raise InputError(f"{ranks} ranks cannot be shared equally by {site.nodes} nodes")
    if (per_node := ranks // site.nodes) > max(MAX_RANKS_ON_A_NODE, site.gpus):
        raise InputError(f"{per_node} ranks on a node are too many; the limit is 16")
    return [
        Place(node, local % site.gpus if site.gpus else None)
        for node in range(site.nodes)
        for local in range(per_node)
    ]


def _check_possible(job: EpJob) -> None:
    ranks, fault = job.sizes[-1], job.fault
    if job.task == "bench" and job.shares_gpus and not job.uses_streams:
        raise InputError(
            f"{ranks} processes would take turns at {len(set(job.places))} GPU(s); "
            "time fewer ranks, or the kernels with --streams"
        )
    if job.backend != "kernels" and job.shares_gpus and (gpus := len(set(job.places))) > 1:
        raise InputError(
            f"{ranks} ranks would share {gpus} GPUs, and {job.backend} would then avoid their "
            f"links; give --ranks {gpus} at most"
        )
    if ranks < 2 and fault:
        raise InputError("a fault needs 2 ranks or more")
    if ranks < 2 and job.task == "bench":
        raise InputError("bench needs 2 ranks or more")
    if fault and fault.rank >= ranks:
        raise InputError(f"{ranks} ranks have no rank {fault.rank} to inject a fault into")
    if fault and fault.kind == "dropped-signal" and job.backend != "kernels":
        raise InputError("only the kernels' signals can be dropped")
