"""A test that is written for the CPU."""

from harness.core.progress import ProgressFn
from harness.serving.model_files import with_model
from harness.serving.plan import Plan
from harness.serving.resolved_launch import ResolvedLaunch


class CpuMode:
    runs_tests_of_other_runners = False
    may_share_gpus = False

    def gpu_count(self, resolved: ResolvedLaunch) -> int:
        return 0

    def prepare(self, plan: Plan, resolved: ResolvedLaunch, say: ProgressFn, dry_run: bool) -> Plan:
        return with_model(plan, resolved, say, dry_run)
