"""What the harness and its agent on a node say to each other: a line of JSON a message."""

import msgspec

from harness.diagnose.ranks import RankLayout
from harness.runtime.doctor.probes.request import ProbeRequest
from harness.runtime.nodes.machines import Needs, NodeLease, ProcessSpec
from harness.runtime.watchdog.roster import Census

# A site's prolog may print to the same stream.
MARK = b"\x1emoe-harness "


class _Message(msgspec.Struct, tag=True):
    pass


class Occupy(_Message):
    needs: Needs
    addresses: list[str]  # of the job's nodes, this one first
    secrets: list[bytes]  # that the harness knows


class Inspect(_Message):
    probe_request: ProbeRequest
    lease: NodeLease | None  # whose GPUs matter, once the node is held


class JobRequest(_Message):
    job: str  # a node may run several


class Start(JobRequest):
    lease: NodeLease
    launcher: ProcessSpec


class Serve(JobRequest):
    """The start-up is over."""


class IsListening(JobRequest):
    port: int


class Locate(JobRequest):
    pass


class Observe(JobRequest):
    layout: RankLayout


class Examine(JobRequest):
    layout: RankLayout


class Terminate(JobRequest):
    pass


class Kill(JobRequest):
    pass


class Stop(JobRequest):
    pass


class Vacate(_Message):
    pass


Request = (
    Occupy
    | Inspect
    | Start
    | Serve
    | IsListening
    | Locate
    | Observe
    | Examine
    | Terminate
    | Kill
    | Stop
    | Vacate
)


class Reply(_Message):
    """The answer to the oldest request that has none yet."""

    value: msgspec.Raw = msgspec.Raw(b"null")
    error: str | None = None
    error_class: str = ""


class Heartbeat(_Message):
    is_ending: bool


class NodeProgress(_Message):
    text: str


class Output(_Message):
    """More of a growing file, or all of another."""

    job: str
    name: str
    data: bytes
    is_whole: bool = False


class JobStatus(_Message):
    job: str
    clock: float  # the node's monotonic time, which the census uses
    census: Census
    exit_code: int | None
    saw_work: bool
    xid: str | None


News = Reply | Heartbeat | NodeProgress | Output | JobStatus


def as_line(message: Request | News) -> bytes:
    return MARK + msgspec.json.encode(message) + b"\n"
