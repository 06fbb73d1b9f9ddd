"""Put a launch's model and its draft on disk, and name them in the plan."""

from dataclasses import replace
from pathlib import Path

from harness.core.architecture import Architecture
from harness.core.errors import InputError
from harness.core.model import TINY_MOE
from harness.core.progress import ProgressFn
from harness.core.registration import Launch
from harness.core.variant import draft_of
from harness.engines import command
from harness.engines.memory.flag_reader import canonical
from harness.runtime.provision.remote_code import fails_from_folder
from harness.runtime.provision.tiny_moe import make_tiny_moe, tiny_moe_folder
from harness.runtime.provision.weights import Weights
from harness.serving.plan import Plan
from harness.serving.resolved_launch import ResolvedLaunch


def with_model(plan: Plan, resolved: ResolvedLaunch, say: ProgressFn, dry_run: bool) -> Plan:
    plan = _with_target(plan, resolved, say, dry_run)
    if not (draft := _declared_draft(resolved)):
        return plan
    if folder := draft.on_disk() if dry_run else draft.fetch(say):
        return with_draft_in(folder, plan)
    return plan


def _declared_draft(resolved: ResolvedLaunch) -> Weights | None:
    """One that is given only as a flag is SGLang's to find."""
    return resolved.draft if draft_of(resolved.launch.variant.mtp) else None


def with_draft_in(folder: Path, plan: Plan) -> Plan:
    named = dict.fromkeys(plan.flags.keys() & command.DRAFT_MODEL_FLAGS, (str(folder),))
    return replace(plan, flags=plan.flags | named)


def _with_target(plan: Plan, resolved: ResolvedLaunch, say: ProgressFn, dry_run: bool) -> Plan:
    launch, weights = resolved.launch, resolved.weights
    if launch.model.id == TINY_MOE:
        if not dry_run:
            make_tiny_moe(plan.engine.python, plan.env, say)
        return replace(plan, model_path=str(tiny_moe_folder(plan.engine.python)))
    if dry_run:
        folder = weights.on_disk()
    else:
        check_config(resolved)
        folder = weights.fetch(say)
    if folder:
        plan = replace(plan, model_path=str(folder), revision=weights.revision(folder))
        return with_loadable_code(plan, launch, folder, weights.is_in_hub_cache())
    say("the weights are not on disk yet; a real run passes their folder as --model-path")
    if launch.model.revision:
        return replace(plan, flags=plan.flags | {"--revision": (launch.model.revision,)})
    return plan


def check_config(resolved: ResolvedLaunch) -> None:
    """Fetch the config, which can rule a variant out before the weights are fetched."""
    if resolved.launch.model.id != TINY_MOE:
        resolved.weights.check_local_folder()
        check_fits_model(resolved, resolved.weights.confirmed_architecture())
    if draft := _declared_draft(resolved):
        draft.check_local_folder()
        draft.confirmed_architecture()


def check_fits_model(resolved: ResolvedLaunch, architecture: Architecture) -> None:
    if architecture.inferred:  # a guess is no reason to refuse a launch
        return
    launch = resolved.launch
    has_draft_model = bool(resolved.flags.keys() & command.DRAFT_MODEL_FLAGS)
    if objection := architecture.objection_to(launch.server_variant, has_draft_model):
        raise InputError(f"{launch.model.id}: {objection}")


def with_loadable_code(plan: Plan, launch: Launch, folder: Path, is_in_hub_cache: bool) -> Plan:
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
