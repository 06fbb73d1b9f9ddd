"""Make a launch's plan, and put on disk what it needs."""

import os
from collections.abc import Sequence
from dataclasses import replace
from secrets import token_hex

from harness.core.errors import InputError
from harness.core.progress import ProgressFn, prefixed
from harness.core.secrets import learn_values
from harness.engines import command, disaggregation
from harness.engines.installation import NEWEST, Engine, look_into
from harness.engines.memory.flag_reader import canonical
from harness.engines.spelling import Spelling
from harness.runtime.provision.cpu_engine import with_shim
from harness.serving.disaggregated_plan import AnyPlan, DisaggregatedPlan
from harness.serving.engine_choice import find_engine, uses_own_cpu_engine
from harness.serving.modes import serving_mode
from harness.serving.modes.real import foretell_failure
from harness.serving.placement import place_on_cluster, place_side_by_side
from harness.serving.plan import Plan
from harness.serving.resolved_launch import ResolvedLaunch, resolve


def plan_launch(
    resolved: ResolvedLaunch, say: ProgressFn, dry_run: bool = False, *, will_start: bool = False
) -> AnyPlan:
    """As `make_plan`, for a launch that may have several servers."""
    launch, options = resolved.launch, resolved.options
    if not launch.is_disaggregated:
        return make_plan(resolved, say, dry_run, will_start=will_start)
    if api_key := _api_key(resolved.servers):  # the router has one key for all
        options = replace(options, engine_flags=options.engine_flags | {"--api-key": (api_key,)})
    roles, plans = [], {}
    for server in launch.servers:
        assert server.role
        roles.append(server.role)
        say_of_role = prefixed(say, f"{server.role.name}: ")
        plans[server.role.name] = make_plan(
            resolve(server, options), say_of_role, dry_run, will_start=will_start, has_router=True
        )
    if options.uses_slurm:
        placement = place_on_cluster(roles, options.runner)
        gpus_per_node = max(place.end for places in placement.values() for place in places)
    else:
        placement = place_side_by_side({name: plan.gpu_count for name, plan in plans.items()})
        gpus_per_node = serving_mode(options).gpu_count(resolved)
    return DisaggregatedPlan(
        roles=roles, plans=plans, placement=placement, gpus_per_node=gpus_per_node
    )


def make_plan(
    resolved: ResolvedLaunch,
    say: ProgressFn,
    dry_run: bool = False,
    *,
    will_start: bool = False,
    has_router: bool = False,
) -> Plan:
    """A dry run needs no GPU, installs nothing and downloads no weights.

    If the launch `will_start` as planned, a predicted failure is told before any download.
    """
    launch, options = resolved.launch, resolved.options
    variant, mode = launch.server_variant, serving_mode(options)
    engine = find_engine(options, say, dry_run)
    if engine.version.release > NEWEST.release:
        say(f"SGLang {engine.version} is newer than {NEWEST}, the last whose flags are known")
    command.check_stages_can_draft(
        variant, resolved.role, os.environ | resolved.env, engine.version
    )
    if will_start:
        _check_modules(engine, resolved, has_router)
    spelling = Spelling.load(options.root, engine.version)

    flags = command.layout_flags(variant)
    if options.runner.is_cpu:
        flags |= command.cpu_flags(variant)
    flags |= {"--served-model-name": (launch.model.id,)} | resolved.flags
    api_key = _api_key([resolved])
    if api_key and not resolved.api_key:
        flags["--api-key"] = (api_key,)
    fraction = resolved.given_fraction
    flags |= command.fraction_flags(fraction.value)
    plan = Plan(
        engine=engine,
        spelling=spelling,
        variant=variant,
        gpu_count=mode.gpu_count(resolved),
        node_count=resolved.node_count,
        model_path=launch.model.id,
        flags=spelling.apply(flags),
        env=_engine_env(engine, resolved),
        fraction=fraction,
        api_key=api_key,
    )
    told = []
    if will_start and options.mode == "real":
        told = foretell_failure(resolved, engine.version)
    for note in told:
        say(note)
    plan = mode.prepare(plan, resolved, say, dry_run)
    return replace(plan, forecast_notes=[note for note in plan.forecast_notes if note not in told])


def _api_key(servers: Sequence[ResolvedLaunch]) -> str | None:
    key = next((server.api_key for server in servers if server.api_key), None)
    if not key and servers[0].options.uses_slurm:  # anyone on the cluster's network can reach it
        learn_values([key := token_hex(16)])
    return key


def _check_modules(engine: Engine, resolved: ResolvedLaunch, has_router: bool) -> None:
    """SGLang would miss its transfer's module only after it has loaded the weights."""
    needed = [disaggregation.transfer_in(canonical(resolved.flags))]
    if has_router:
        needed.append(disaggregation.ROUTER_MODULE)
    if not (modules := [name for name in disaggregation.PACKAGES if name in needed]):
        return
    found = look_into(str(engine.python), {**engine.env, **resolved.env}, modules=modules)
    if packages := [disaggregation.PACKAGES[name] for name in found.missing_modules]:
        raise InputError(
            f"a disaggregated server needs {' and '.join(packages)}, which {engine.python} lacks"
        )


def _engine_env(engine: Engine, resolved: ResolvedLaunch) -> dict[str, str]:
    launch, options, user_env = resolved.launch, resolved.options, resolved.env
    env = {"PYTHONUNBUFFERED": "1"}
    if not options.runner.is_cpu:
        return _with_engine_tools(engine, env | user_env)
    inherited = ""
    if not uses_own_cpu_engine(options):
        inherited = os.environ.get("PYTHONPATH", "")
    shim = {"PYTHONPATH": with_shim(user_env.get("PYTHONPATH", inherited))}
    before = launch.peers[: launch.peers.index(launch)]
    env |= command.cpu_env(launch.server_variant, sum(peer.variant.ranks for peer in before))
    if resolved.role:
        env |= disaggregation.CPU_ENV
    return _with_engine_tools(engine, env | user_env | shim)


def _with_engine_tools(engine: Engine, env: dict[str, str]) -> dict[str, str]:
    """SGLang runs ninja and py-spy, which pip puts beside its Python."""
    search_path = env.get("PATH") or os.environ.get("PATH", os.defpath)
    tools = str(engine.python.parent)
    if not engine.python.is_absolute() or tools in search_path.split(os.pathsep):
        return env
    return env | {"PATH": f"{tools}{os.pathsep}{search_path}"}
