"""What a set of shards should have run, and did not."""

from collections.abc import Iterator, Sequence

from harness.core.errors import InputError
from harness.core.links import this_run_url
from harness.core.records import Result, Run, ShardPlan


def common_plan(runs: Sequence[Run], given: ShardPlan | None) -> ShardPlan | None:
    plans = [plan for plan in (given, *(run.plan for run in runs)) if plan]
    if len({repr([part.tests for part in plan.partitions]) for plan in plans}) > 1:
        raise InputError(
            "these shards were cut from different plans, so a test may be in none of them; "
            "write the plan once with `partition --out`, and give it to `run --plan`"
        )
    return next(iter(plans), None)


def lost_results(plan: ShardPlan, run: Run) -> Iterator[Result]:
    covered = {*run.units, *(result.launch for result in run.results)}
    for index, partition in enumerate(plan.partitions):
        for unit in (unit for unit in partition.tests if unit not in covered):
            message = f"shard {index} of {len(plan.partitions)} left no results"
            yield Result(
                id=unit,
                launch=unit,
                outcome="error",
                message=message,
                incomplete="lost",
                url=this_run_url(),
            )


def is_lost(result: Result) -> bool:
    return result.incomplete == "lost"
