"""Which part of the selected tests a run is for: all, one shard, or what failed before."""

from argparse import Namespace
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from harness.core.errors import InputError
from harness.core.files import read_record
from harness.core.ids import file_of
from harness.core.progress import ProgressFn
from harness.core.records import Result, Run, Selection, ShardPlan
from harness.core.registration import Launch
from harness.core.runner import CPU
from harness.core.secrets import hide_in_id
from harness.results.runs.results import is_folder_of, read_results
from harness.runtime.options import RunOptions
from harness.suites.catalog import Catalog
from harness.suites.planning import check_plan_fits, make_plan, units_in
from harness.suites.sglang.parts import FilePart

_TO_RERUN = ("failed", "error", "not-run")


@dataclass
class Scope:
    catalog: Catalog
    units: list[str] | None = None  # None: all
    plan: ShardPlan | None = None
    earlier: list[Result] = field(default_factory=list)  # of the run that this one repeats
    carried: Run | None = None  # that run, if this one writes to its folder
    why_empty: str | None = None  # if that is no fault

    def __post_init__(self) -> None:
        if self.catalog.tree.sources and not self.catalog.preferred_runner:
            self.catalog.preferred_runner = self.options.runner.name

    @property
    def options(self) -> RunOptions:
        return self.catalog.options

    @cached_property
    def parts(self) -> list[FilePart]:
        """A plan or an earlier run may name a file whole, and then it runs whole."""
        if self.units is None:
            return self.catalog.sglang_parts
        by_id = {file.file: FilePart(file) for file in self.catalog.sglang_files}
        by_id |= {part.id: part for part in self.catalog.sglang_parts}
        return [by_id[id] for id in self.units if id in by_id]

    @cached_property
    def launches(self) -> dict[Launch, list[str]]:
        units = self.catalog.launch_units
        return {k: tests for k, tests in units.items() if self.units is None or k.id in self.units}


def choose_scope(args: Namespace, say: ProgressFn) -> Scope:
    """Completes `args` with what a plan or an earlier run says."""
    if not args.moe_runner and args.hw == CPU:
        args.moe_runner = CPU
    index, size = args.auto_partition_id, args.auto_partition_size
    if args.failed:
        if args.plan or index is not None or size:
            raise InputError("--failed chooses the tests, so it cannot go with a shard")
        return _failed_before(args)
    if index is None and not (size or args.plan):
        return Scope(Catalog(args))
    if index is None or not (size or args.plan):
        raise InputError("--auto-partition-id goes with --auto-partition-size or --plan")
    if args.k or (args.plan and any("::" in path for path in args.paths)):
        raise InputError("a shard runs its launches whole, so it takes no -k and no test's id")
    if args.plan:
        scope = _from_plan(args, plan := read_record(args.plan, ShardPlan))
    else:
        scope = Scope(Catalog(args))
        runner = None
        if not args.moe_rehearse:
            runner = scope.options.runner.name
        plan = make_plan(scope.catalog, runner, size, None, say)
    if size not in (None, count := len(plan.partitions)):
        raise InputError(f"{args.plan} has {count} shards, not {size}")
    if not 0 <= index < count:
        raise InputError(f"--auto-partition-id counts from 0 to {count - 1}, so {index} is none")
    scope.plan, scope.units = plan, plan.partitions[index].tests
    if any(partition.tests for partition in plan.partitions):
        scope.why_empty = f"shard {index} of {count} has nothing to run"
    return scope


def _from_plan(args: Namespace, plan: ShardPlan) -> Scope:
    chosen = plan.selection
    if args.moe_suite not in (None, chosen.suite) or args.moe_variant:
        raise InputError(f"{args.plan} chooses the tests; it is for the suite {chosen.suite}")
    _adopt(chosen, args)
    args.moe_solo |= plan.solo
    scope = _on_runner(args, plan.runner, f"{args.plan} is for")
    check_plan_fits(plan, scope.catalog)
    return scope


def _failed_before(args: Namespace) -> Scope:
    run = read_results(args.failed)
    failed = [result for result in run.results if result.outcome in _TO_RERUN]
    is_narrowed = args.paths or args.moe_suite or args.moe_variant
    _adopt(run.selection or Selection(paths=_files_if_all_here(failed)), args)
    args.moe_rehearse |= run.mode == "rehearsal"
    args.moe_solo |= run.mode == "solo"
    scope = _on_runner(args, run.runner, f"{args.failed} ran on")
    unit_of = {
        hide_in_id(id): u.id for u in units_in(scope.catalog, None) for id in (u.id, *u.tests)
    }
    unit_of |= {hide_in_id(file.file): file.file for file in scope.catalog.sglang_files}
    found = {result.id: unit_of.get(result.launch or result.id) for result in failed}
    if (gone := [id for id, unit in found.items() if not unit]) and not is_narrowed:
        raise InputError(f"{gone[0]} failed in {args.failed}, but is not among the tests here")
    scope.units = list(dict.fromkeys(filter(None, found.values())))
    scope.earlier = [result for result in run.results if not result.is_waiting]
    if is_folder_of(scope.options.out, args.failed):
        scope.carried = run
    if not failed:
        scope.why_empty = f"nothing failed in {args.failed}"
    return scope


def _adopt(selection: Selection, args: Namespace) -> None:
    args.paths, args.moe_suite = args.paths or selection.paths, args.moe_suite or selection.suite
    args.moe_variant = args.moe_variant or selection.variants
    args.hw, args.nightly = args.hw or selection.hw, args.nightly or selection.nightly


def _files_if_all_here(results: list[Result]) -> list[str]:
    """An empty list means the default folders, which also find the shipped smoke test."""
    files = dict.fromkeys(file_of(result.id) for result in results)
    if all(Path(file).is_file() for file in files):
        return list(files)
    return []


def _on_runner(args: Namespace, runner: str | None, source: str) -> Scope:
    """Results from another machine would be filed, and merged, as this one's."""
    if not args.moe_runner and (runner == CPU or args.moe_solo):
        args.moe_runner = runner
    scope = Scope(Catalog(args))
    if runner and not args.moe_rehearse and (here := scope.options.runner.name) != runner:
        raise InputError(f"{source} {runner}, and this is {here}")
    return scope
