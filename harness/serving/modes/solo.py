"""Rank 0 of the launch at its full size, on one GPU, with peers that mirror it."""

import os
from collections.abc import Iterator
from dataclasses import replace

import msgspec

from harness.core.architecture import Architecture
from harness.core.errors import InputError
from harness.core.flags import Flags, parse_flags
from harness.core.model import TINY_MOE
from harness.core.progress import ProgressFn
from harness.core.records import AssumedMemory, Fraction, SoloRecord
from harness.engines import command, solo_flags
from harness.engines.disaggregation import NICS_FLAG
from harness.engines.memory.flag_reader import canonical
from harness.engines.memory.knowledge import card_of, release_of
from harness.engines.memory.unseen import unseen_terms
from harness.runtime.provision.dummy_model import dummy_model
from harness.runtime.provision.solo_rank.settings import Settings
from harness.serving.fraction import PLANNER, forecast_of
from harness.serving.model_files import (
    check_fits_model,
    with_draft_in,
    with_loadable_code,
    with_model,
)
from harness.serving.modes.flag_changes import describe_flag_changes, describe_variables
from harness.serving.modes.real import with_fraction
from harness.serving.plan import Plan
from harness.serving.resolved_launch import ResolvedLaunch
from harness.serving.solo.card import excess_gib, stand_in_card


class SoloMode:
    runs_tests_of_other_runners = False
    may_share_gpus = False

    def gpu_count(self, resolved: ResolvedLaunch) -> int:
        return 0 if resolved.options.runner.is_cpu else 1

    def prepare(self, plan: Plan, resolved: ResolvedLaunch, say: ProgressFn, dry_run: bool) -> Plan:
        if reason := why_not_solo(resolved):
            raise InputError(reason)
        real = plan
        plan, architecture = _with_dummy_model(plan, resolved, say, dry_run)
        plan = _with_default_of_deepep(with_fraction(plan, resolved), resolved)
        real = replace(real, flags=real.flags | command.fraction_flags(plan.fraction.value))
        record = _record(real, architecture, resolved)
        settings = _settings(real, record, resolved)
        flags = _lone_rank_flags(plan)
        variables = solo_flags.variables_for(architecture, os.environ | plan.env)
        return replace(
            plan,
            variant=replace(plan.variant, replicas=1),
            flags=flags,
            env=plan.env | variables | settings.env,
            solo=record,
            solo_settings=settings,
            substitutions=[
                *_describe_hardware(real, resolved),
                *plan.substitutions,
                *describe_flag_changes(real.flags, flags),
                describe_variables(variables),
                *(f"filler: {assumed}" for assumed in record.assumed),
            ],
        )


def why_not_solo(resolved: ResolvedLaunch) -> str | None:
    return solo_flags.refusal(canonical(resolved.flags_with_layout), os.environ | resolved.env)


def _with_dummy_model(
    plan: Plan, resolved: ResolvedLaunch, say: ProgressFn, dry_run: bool
) -> tuple[Plan, Architecture]:
    weights, changes = resolved.weights, ["model: dummy weights"]
    if weights.model.id == TINY_MOE:
        plan = with_model(plan, resolved, say, dry_run)
        return replace(plan, substitutions=changes), weights.architecture()
    model = dummy_model(weights, say)
    check_fits_model(resolved, model.architecture)
    plan = replace(plan, model_path=str(model.folder), revision=weights.revision(model.folder))
    flags = dict(plan.flags)
    if model.has_toy_tokenizer:
        changes = ["model: dummy weights and a toy tokenizer"]
        flags["--grammar-backend"] = ("none",)  # grammars need a true tokenizer
    if model.architecture.inferred:
        changes.append(f"model: its config is inferred. {model.architecture.inferred}")
    plan = replace(plan, flags=flags, substitutions=changes)
    if resolved.draft:
        plan = with_draft_in(dummy_model(resolved.draft, say).folder, plan)
    plan = with_loadable_code(plan, resolved.launch, model.folder, weights.is_in_hub_cache())
    return plan, model.architecture


def _with_default_of_deepep(plan: Plan, resolved: ResolvedLaunch) -> Plan:
    """SGLang's default leaves room for DeepEP, which it would not do once the flag is gone."""
    version = plan.engine.version
    is_affected = _uses_deepep(plan.flags) and release_of(version).reserves_for_deepep
    if plan.fraction.value or not is_affected:
        return plan
    try:
        fraction = Fraction(forecast_of(resolved, version).default_fraction, PLANNER)
    except InputError:
        warning = (
            "SGLang's default leaves 2 to 3 GiB more for DeepEP in the real launch, so here the "
            "pool is that much too large, and the headroom too small; give it a fraction"
        )
        return replace(plan, warnings=[*plan.warnings, warning])
    flags = plan.flags | command.fraction_flags(fraction.value)
    return replace(plan, fraction=fraction, flags=flags)


def _uses_deepep(flags: Flags) -> bool:
    return canonical(flags).get("--moe-a2a-backend") == ("deepep",)


def _lone_rank_flags(plan: Plan) -> Flags:
    variant, dropped = plan.variant, {*solo_flags.REPLACED_FLAGS, *solo_flags.LOADER_FLAGS}
    added = solo_flags.lone_rank_flags(variant.tp, on_gpu=plan.gpu_count > 0)
    dropped.add(NICS_FLAG)  # it transfers nothing, and SGLang refuses a NIC that is not here
    if variant.replicas > 1:  # they share nothing, so one stands for all
        dropped.add("--dp-size")
    if _uses_deepep(plan.flags):  # which gives every rank experts of its own
        added |= parse_flags([f"--ep-size={variant.tp}"])
    if "".join(canonical(plan.flags).get("--log-level", ())).lower() in solo_flags.QUIET_LOG_LEVELS:
        added["--log-level"] = ("info",)
    kept = {
        name: values
        for name, values in plan.flags.items()
        if name in added or not canonical({name: values}).keys() & {*dropped, *added}
    }
    return kept | added


def _record(real: Plan, architecture: Architecture, resolved: ResolvedLaunch) -> SoloRecord:
    runner = resolved.options.runner
    flags = {"--model-path": (real.model_path,), **real.flags}
    record = SoloRecord(real_command=command.launch_argv(real.engine.python, flags))
    if runner.is_cpu:
        return record
    terms = unseen_terms(
        architecture, real.flags, os.environ | real.env, runner, real.engine.version
    )
    return msgspec.structs.replace(
        record,
        usable_gib=round(card_of(runner).usable_gib, 2),
        excess_gib=round(excess_gib(resolved.options), 2),
        stand_in_card=stand_in_card(resolved.options),
        assumed=[
            AssumedMemory(term.name, term.phase, round(term.gib, 2), round(term.uncertainty_gib, 2))
            for term in terms
        ],
    )


def _settings(real: Plan, record: SoloRecord, resolved: ResolvedLaunch) -> Settings:
    excess = record.excess_gib
    return Settings(
        on_gpu=real.gpu_count > 0,
        tp=real.variant.tp,
        dp=real.variant.dp,
        card_mib=card_of(resolved.options.runner).memory_mib if excess else None,
        before_weights_gib=round(record.assumed_gib("start") + excess, 2),
        with_weights_gib=record.assumed_gib("loading"),
        after_pools_gib=record.assumed_gib("buffers"),
    )


def _describe_hardware(real: Plan, resolved: ResolvedLaunch) -> Iterator[str]:
    options = resolved.options
    runner = options.runner
    yield f"hardware: rank 0 of {real.variant.ranks} for {runner.name}, with peers that mirror it"
    if card := stand_in_card(options):
        yield (
            f"hardware: this {card} stands for {runner.gpu_name}, with "
            f"{excess_gib(options):.1f} GiB of it filled; its kernels may differ"
        )
