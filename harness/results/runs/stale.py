"""Find runs left over from an earlier night, which must not replace a missing shard."""

from collections.abc import Sequence

from harness.core.records import Run, ShardPlan


def why_stale(runs: Sequence[Run], plan: ShardPlan | None) -> list[str | None]:
    """For each run, in the order in which they started."""
    plan = plan or next((run.plan for run in reversed(runs) if run.plan), None)
    if not plan:
        return [None] * len(runs)
    shards = [run for run in runs if run.plan and run.plan.made_at == plan.made_at]
    commit = next((run.commit for run in reversed(shards) if run.commit), None)
    began = next((run.started_at for run in shards if run.commit == commit), "")
    return [_why_stale(run, plan, commit, began) for run in runs]


def _why_stale(run: Run, plan: ShardPlan, commit: str | None, began: str) -> str | None:
    if not run.plan:  # a rerun, which may well be of a later commit
        if run.commit not in (None, commit) and run.started_at < began:
            return f"it ran at commit {str(run.commit)[:10]}, before the shards"
        if plan.made_at and run.started_at[:19] < plan.made_at[:19]:
            return "it ran before the plan was written"
        return None
    if commit and run.commit not in (None, commit):
        return f"it ran at commit {str(run.commit)[:10]}, and the latest shard at {commit[:10]}"
    if plan.made_at and run.plan.made_at != plan.made_at:
        return "it is a shard of another plan"
    return None
