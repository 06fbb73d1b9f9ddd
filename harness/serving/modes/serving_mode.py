"""What the rest of `serving` may ask of a mode."""

from typing import Protocol

from harness.core.progress import ProgressFn
from harness.serving.plan import Plan
from harness.serving.resolved_launch import ResolvedLaunch


class ServingMode(Protocol):
    runs_tests_of_other_runners: bool
    may_share_gpus: bool  # with processes that hold no lease

    def gpu_count(self, resolved: ResolvedLaunch) -> int:
        """How many GPUs to lease, on all nodes together."""

    def prepare(self, plan: Plan, resolved: ResolvedLaunch, say: ProgressFn, dry_run: bool) -> Plan:
        """Put the model on disk, and return the plan with the model and this mode's changes."""
