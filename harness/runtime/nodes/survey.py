"""Snapshots of machines that no launch holds."""

import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from harness.core.runner import CPU, Runner
from harness.engines.installation import chosen_python
from harness.runtime.doctor.gather import gather
from harness.runtime.doctor.probes.request import TIMEOUT_S, ProbeRequest
from harness.runtime.doctor.snapshot import Snapshot
from harness.runtime.host.detect import detect_runner, is_card_of
from harness.runtime.host.leases import LEASE_TIMEOUT_S
from harness.runtime.nodes.cluster import connect
from harness.runtime.nodes.slurm import allocate
from harness.runtime.provision.python import pythons_to_probe


@dataclass(frozen=True)
class Survey:
    runners: Mapping[str, Runner]
    engine_python: str | None = None
    timeout_s: float | None = None

    def of_this_machine(self, runner: Runner | None) -> Snapshot:
        """With no `runner`, it is detected from the probes' facts, since NVML may hang."""
        first = self._gather(runner or Runner(name="", gpus=0))
        if runner or "gpus.count" not in first.facts or "probes.hung" in first.facts:
            return first
        names = [first.show(f"gpu.{index}.name") for index in first.items_of("gpu.*.name")]
        runner = detect_runner(names, self.runners, len(first.items_of("lost_gpu.*.error")))
        if len(set(names)) > 1:  # of several kinds of card, a run uses only the profile's
            uuids = [first.show(f"gpu.{index}.uuid") for index in first.items_of("gpu.*.name")]
            cards = zip(uuids, names, strict=True)
            own = [uuid for uuid, name in cards if is_card_of(runner, name)]
            return gather(replace(self._probe_request(runner), gpu_uuids=own)).held_to(runner)
        if runner.env or runner.engine_python or runner.name == CPU:  # they change what is probed
            return self._gather(runner).held_to(runner)
        return first.held_to(runner)

    def of_cluster(self, runner: Runner, queue_timeout_s: float | None) -> list[Snapshot]:
        timeout_s = queue_timeout_s or LEASE_TIMEOUT_S
        with (
            tempfile.TemporaryDirectory() as folder,
            allocate(runner, runner.nodes, Path(folder), timeout_s, _say) as allocation,
            connect(allocation, runner, Path(folder), _say) as cluster,
        ):
            return cluster.inspect(self._probe_request(runner))

    def _gather(self, runner: Runner) -> Snapshot:
        return gather(self._probe_request(runner))

    def _probe_request(self, runner: Runner) -> ProbeRequest:
        named = chosen_python(self.engine_python) or runner.engine_python
        pythons = pythons_to_probe(runner, named)
        timeout_s = self.timeout_s or TIMEOUT_S
        return ProbeRequest(
            env=runner.env, pythons=pythons, engine_env=runner.env, timeout_s=timeout_s
        )


def _say(text: str) -> None:
    print(text, file=sys.stderr)
