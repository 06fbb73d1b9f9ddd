"""The check before a launch: keep the snapshots, and refuse hosts that would spoil it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.core.attempt_folders import SNAPSHOT_FILE
from harness.core.errors import InfrastructureError
from harness.core.files import near
from harness.core.progress import ProgressFn
from harness.core.runner import Runner
from harness.runtime.doctor.describe import describe_findings, headline
from harness.runtime.doctor.judge import judge
from harness.runtime.doctor.rule import HostRule, Trait
from harness.runtime.doctor.snapshot import Snapshot, save_snapshots


@dataclass(frozen=True)
class Admission:
    rules: Sequence[HostRule]
    runner: Runner
    traits: Collection[Trait]
    ignores_errors: bool = False

    def keep(self, snapshots: Sequence[Snapshot], folder: Path) -> list[Snapshot]:
        held = [snapshot.held_to(self.runner).taken_for(self.traits) for snapshot in snapshots]
        save_snapshots(folder / SNAPSHOT_FILE, held)
        return held

    def check(self, snapshots: Sequence[Snapshot], folder: Path, say: ProgressFn) -> list[str]:
        """Returns a line for each finding that concerns the launch and does not stop it."""
        snapshots, has_nodes = self.keep(snapshots, folder), len(snapshots) > 1
        findings = [f for f in judge(snapshots, self.rules) if f.concerns(self.traits)]
        errors = [finding for finding in findings if finding.severity == "error"]
        if errors and not self.ignores_errors:
            lines = [f"bad host: {headline(errors[0], has_nodes)}"]
            lines += describe_findings(errors, has_nodes)
            lines.append(
                f"{near(folder / SNAPSHOT_FILE)} has the facts; --ignore-host starts anyway"
            )
            raise InfrastructureError("\n".join(lines))
        lines = [headline(f, has_nodes) for f in findings if f.severity in ("error", "warning")]
        for line in lines:
            say(f"host warning {line}")
        return lines
