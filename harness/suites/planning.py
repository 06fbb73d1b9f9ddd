"""Cut the selected tests into shards."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from harness.core.errors import InputError
from harness.core.progress import ProgressFn
from harness.core.records import Partition, ShardPlan
from harness.core.runner import CPU, runner_named
from harness.results.history.lookup import history_path
from harness.suites.catalog import Catalog
from harness.suites.sharding.durations import Unit, measured_seconds, modelled_seconds
from harness.suites.sharding.packing import pack, size_for

MAX_SHARDS = 256  # the jobs that one Actions matrix can make


def units_in(catalog: Catalog, runner: str | None) -> Iterator[Unit]:
    """Without a runner, every launch, at its slowest runner's estimate."""
    for launch, tests in catalog.launch_units.items():
        if runner in (None, *launch.runners):
            est_time = max(map(launch.est_time, [runner] if runner else launch.runners))
            yield Unit(launch.id, tests, est_time, bool(launch.registration.disabled))
    for part in catalog.sglang_parts:
        file, share = part.registration, part.share_on(runner)
        is_disabled = file.disabled is not None
        yield Unit(part.id, [part.id], share * file.est_time, is_disabled, file.file, share)


def make_plan(
    catalog: Catalog, runner: str | None, size: int | None, budget_s: float | None, say: ProgressFn
) -> ShardPlan:
    seconds = _seconds(list(units_in(catalog, runner)), catalog, runner, say)
    if budget_s:
        size = size_for(seconds, budget_s)
        for id in (id for id in seconds if seconds[id] > budget_s):
            say(f"{id} takes {seconds[id] / 60:.0f} minutes, over the budget on its own")
    if not size or size > MAX_SHARDS:
        raise InputError(f"{size} shards are too many; the limit is {MAX_SHARDS}")
    return ShardPlan(
        runner=runner,
        selection=catalog.selection,
        solo=catalog.args.moe_solo,
        partitions=[
            Partition(round(sum(seconds[id] for id in ids), 1), ids) for ids in pack(seconds, size)
        ],
    )


def check_runner_fits(catalog: Catalog, runner: str) -> None:
    """SGLang's suites are each for one machine, so its files are not filtered but refused."""
    runner_named(runner, runners := catalog.runners)
    for file in catalog.sglang_files:
        if file.runner_config in runners and file.runner_config != runner:
            raise InputError(f"{file.file} is registered for {file.runner_config}, not {runner}")


def check_plan_fits(plan: ShardPlan, catalog: Catalog) -> None:
    """Refuse a plan that does not have each selected test exactly once."""
    planned = [id for partition in plan.partitions for id in partition.tests]
    units = units_in(catalog, plan.runner)
    found = {unit.file if unit.file in planned else unit.id for unit in units}
    for ids, fault in (
        (found - set(planned), "is in no shard of the plan"),
        (set(planned) - found, "is in the plan, but not here"),
        ({id for id, count in Counter(planned).items() if count > 1}, "is in the plan twice"),
    ):
        if ids:
            raise InputError(f"{min(ids)} {fault}; write the plan on the commit that runs it")


def _seconds(
    units: Sequence[Unit], catalog: Catalog, runner: str | None, say: ProgressFn
) -> Mapping[str, float]:
    args, known = catalog.args, dict[str, float]()
    if args.partition_model_file:
        times = modelled_seconds(args.partition_model_file, args.moe_suite, say)
        known |= {u.id: u.share * times[u.file or u.id] for u in units if (u.file or u.id) in times}
    if db := history_path(args.moe_history):
        if not runner:
            say(f"no times from {db}: name a --runner")
        elif not db.exists():
            say(f"no times from {db}: it does not exist yet")
        else:
            mode = "cpu" if runner == CPU else "real"
            known |= measured_seconds(units, db, runner, "solo" if args.moe_solo else mode)
    known |= {unit.id: 0 for unit in units if unit.is_disabled}
    return {unit.id: known.get(unit.id, unit.est_time) for unit in units}
