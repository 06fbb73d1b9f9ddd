"""Make a launch's plan, and put on disk what it needs."""

import os
from dataclasses import replace
from pathlib import Path
from secrets import token_hex

from harness.core.model import TINY_MOE
from harness.core.progress import ProgressFn
from harness.core.registration import Launch
from harness.core.secrets import learn_values
from harness.core.variant import Variant
from harness.engines import command
from harness.engines.installation import NEWEST, Engine
from harness.engines.memory.describe import explain_default, explain_verdict
from harness.engines.memory.flag_reader import canonical
from harness.engines.spelling import Spelling
from harness.runtime.options import RunOptions
from harness.runtime.provision.cpu_engine import with_shim
from harness.runtime.provision.remote_code import fails_from_folder
from harness.runtime.provision.tiny_moe import make_tiny_moe, tiny_moe_folder
from harness.serving.eligibility import check_fits_model
from harness.serving.engine_choice import find_engine, uses_own_cpu_engine
from harness.serving.fraction import LOCK_FILE, PLANNER, choose_fraction
from harness.serving.plan import Plan
from harness.serving.rehearsal import rehearse


def make_plan(launch: Launch, options: RunOptions, say: ProgressFn, dry_run: bool = False) -> Plan:
    """A dry run needs no GPU, installs nothing and downloads no weights."""
    variant, is_cpu = launch.variant, options.runner.is_cpu
    engine = find_engine(options, say, dry_run)
    if engine.version.release > NEWEST.release:
        say(f"SGLang {engine.version} is newer than {NEWEST}, the last whose flags are known")
    spelling = Spelling.load(options.root, engine.version)

    flags = command.layout_flags(variant) | (command.cpu_flags(variant) if is_cpu else {})
    flags |= {"--served-model-name": (launch.model.id,)} | options.user_flags(launch)
    api_key = options.api_key(launch)
    if options.uses_slurm and not api_key:  # anyone on the cluster's network can reach it
        flags["--api-key"] = (api_key := token_hex(16),)
        learn_values([api_key])
    fraction = options.fraction(launch)
    flags |= command.fraction_flags(fraction.value)
    plan = Plan(
        engine=engine,
        variant=variant,
        gpu_count=options.gpu_count(launch),
        node_count=options.node_count(launch),
        model_path=launch.model.id,
        flags=spelling.apply(flags),
        env=_engine_env(engine, variant, options, options.user_env(launch)),
        fraction=fraction,
        api_key=api_key,
    )
    if options.rehearse:
        return rehearse(plan, launch, options, spelling, say)
    if launch.model.id == TINY_MOE:
        if not dry_run:
            make_tiny_moe(engine.python, plan.env, say)
        plan = replace(plan, model_path=str(tiny_moe_folder(engine.python)))
    else:
        plan = _with_weights(plan, launch, options, say, dry_run)
    # Last, since the planner needs the model's config.
    return _with_fraction(plan, launch, options)


def _with_fraction(plan: Plan, launch: Launch, options: RunOptions) -> Plan:
    choice = choose_fraction(launch, options, plan.engine.version)
    fraction, forecast = choice.fraction, choice.forecast
    forecast_notes = []
    if choice.why_no_forecast and not fraction.value:
        forecast_notes = [f"SGLang's default fraction is not checked: {choice.why_no_forecast}"]
    if forecast and forecast.fails and fraction.source != LOCK_FILE:
        forecast_notes = [f"the planner predicts {forecast.verdict}: {explain_verdict(forecast)}"]
    warnings = list(plan.warnings)
    if choice.lock_changes:
        warnings += [f"its lock entry is stale: {'; '.join(choice.lock_changes)}"]
    if forecast and fraction.source == PLANNER:
        warnings += [f"{explain_default(forecast)}; `moe-harness tune` measures a value"]
    return replace(
        plan,
        flags=plan.flags | command.fraction_flags(fraction.value),
        fraction=fraction,
        forecast=forecast,
        forecast_notes=forecast_notes,
        warnings=warnings,
    )


def _engine_env(
    engine: Engine, variant: Variant, options: RunOptions, user_env: dict[str, str]
) -> dict[str, str]:
    env = {"PYTHONUNBUFFERED": "1"}
    if not options.runner.is_cpu:
        return _with_engine_tools(engine, env | user_env)
    inherited = "" if uses_own_cpu_engine(options) else os.environ.get("PYTHONPATH", "")
    shim = {"PYTHONPATH": with_shim(user_env.get("PYTHONPATH", inherited))}
    return _with_engine_tools(engine, env | command.cpu_env(variant) | user_env | shim)


def _with_engine_tools(engine: Engine, env: dict[str, str]) -> dict[str, str]:
    """SGLang runs ninja and py-spy, which pip puts beside its Python."""
    search_path = env.get("PATH") or os.environ.get("PATH", os.defpath)
    tools = str(engine.python.parent)
    if not engine.python.is_absolute() or tools in search_path.split(os.pathsep):
        return env
    return env | {"PATH": f"{tools}{os.pathsep}{search_path}"}


def _with_weights(
    plan: Plan, launch: Launch, options: RunOptions, say: ProgressFn, dry_run: bool
) -> Plan:
    weights = options.weights(launch)
    if not dry_run:
        # The config alone can rule a variant out, so it goes before the weights.
        weights.check_local_folder()
        check_fits_model(launch, options, weights.architecture())
    if folder := weights.on_disk() if dry_run else weights.fetch(say):
        plan = replace(plan, model_path=str(folder), revision=weights.revision(folder))
        return _with_loadable_code(plan, launch, folder, weights.is_in_hub_cache())
    say("the weights are not on disk yet; a real run passes their folder as --model-path")
    pin = {"--revision": (launch.model.revision,)} if launch.model.revision else {}
    return replace(plan, flags=plan.flags | pin)


def _with_loadable_code(plan: Plan, launch: Launch, folder: Path, is_in_hub_cache: bool) -> Plan:
    """Name the same snapshot by id and commit, where its folder would not do."""
    flags, version = canonical(plan.flags), plan.engine.versions.get("transformers", "")
    if "--trust-remote-code" not in flags or not fails_from_folder(folder, version):
        return plan
    if not is_in_hub_cache:
        warning = (
            f"transformers {version} cannot load code that is linked, as in {folder}; "
            "replace the links to .py files with copies"
        )
        return replace(plan, warnings=[*plan.warnings, warning])
    named = {"--model-path": (launch.model.id,), "--revision": (folder.name,)}
    if plan.variant.mtp and not flags.keys() & command.DRAFT_MODEL_FLAGS:
        named[command.DRAFT_REVISION_FLAG] = (folder.name,)  # for some models, else it is main
    # The launch's own HF_HOME would have it download the model again.
    env = plan.env | {"HF_HUB_CACHE": str(folder.parents[2])}
    return replace(plan, flags=plan.flags | named, env=env)
