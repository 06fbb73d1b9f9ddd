"""Run every probe at once. One that fails or hangs leaves its facts unknown."""

import socket
import threading
import time
from collections.abc import Callable, Sequence

from harness.core import secrets
from harness.core.records import timestamp
from harness.runtime.doctor.probes import engine, gpus, limits, rdma, system, transfer
from harness.runtime.doctor.probes.request import Facts, ProbeRequest, why_unknown
from harness.runtime.doctor.snapshot import Fact, Snapshot, Unknown

# Each probe, with the prefixes of the facts that it yields.
_PROBES: dict[Callable[[ProbeRequest], Facts], tuple[str, ...]] = {
    gpus.probe: ("driver", "gpus", "gpu"),
    engine.probe: ("engine",),
    rdma.ports: ("rdma", "port"),
    rdma.library: ("libmlx5",),
    rdma.kernel: ("kernel",),
    system.shared_memory: ("shm",),
    system.disks: ("disk", "model"),
    system.network: ("network",),
    system.settings: ("env",),
    limits.probe: ("limits",),
    transfer.probe: ("transfer",),
}


class _Probing(threading.Thread):
    """A daemon, since a call into a hung driver or mount cannot be cancelled."""

    def __init__(
        self,
        probe: Callable[[ProbeRequest], Facts],
        groups: Sequence[str],
        probe_request: ProbeRequest,
    ) -> None:
        super().__init__(daemon=True)
        self.groups, self._facts = groups, probe(probe_request)
        self.found: dict[str, Fact | Unknown | None] = {}

    def run(self) -> None:
        try:
            for name, value in self._facts:  # one by one, so that a hang keeps the earlier ones
                self.found[name] = value
        except Exception as error:
            self.found |= dict.fromkeys(self.groups, why_unknown(error))


def gather(probe_request: ProbeRequest, node: str | None = None) -> Snapshot:
    secrets.learn(probe_request.whole_env())
    timeout_s = probe_request.timeout_s
    snapshot = Snapshot(node=node or socket.gethostname(), taken_at=timestamp())
    probings = [_Probing(probe, groups, probe_request) for probe, groups in _PROBES.items()]
    deadline, hung = time.monotonic() + timeout_s, list[str]()
    for probing in probings:
        probing.start()
    for probing in probings:
        probing.join(max(0, deadline - time.monotonic()))
        if probing.is_alive():
            hung.append(probing.groups[0])
            snapshot.unknown |= dict.fromkeys(probing.groups, f"no answer in {timeout_s:g} s")
        for name, value in probing.found.copy().items():
            if isinstance(value, Unknown):
                snapshot.unknown[name] = secrets.hide(value.why)
            elif isinstance(value, str):
                snapshot.facts[name] = secrets.hide(value)
            elif value is not None:
                snapshot.facts[name] = value
    if hung:
        snapshot.facts["probes.hung"] = ", ".join(hung)
    return snapshot
