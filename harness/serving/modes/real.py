"""The launch as it is written, with a GPU for each rank."""

from dataclasses import replace

from harness.core.progress import ProgressFn
from harness.engines import command
from harness.engines.memory.describe import explain_default, explain_verdict
from harness.serving.fraction import LOCK_SOURCES, PLANNER, SOLO_LOCK, choose_fraction
from harness.serving.model_files import with_model
from harness.serving.plan import Plan
from harness.serving.resolved_launch import ResolvedLaunch


class RealMode:
    runs_tests_of_other_runners = False
    may_share_gpus = False

    def gpu_count(self, resolved: ResolvedLaunch) -> int:
        return resolved.launch.variant.ranks

    def prepare(self, plan: Plan, resolved: ResolvedLaunch, say: ProgressFn, dry_run: bool) -> Plan:
        # The fraction comes last, since the planner needs the model's config.
        return with_fraction(with_model(plan, resolved, say, dry_run), resolved)


def with_fraction(plan: Plan, resolved: ResolvedLaunch) -> Plan:
    choice = choose_fraction(resolved, plan.engine.version)
    fraction, forecast = choice.fraction, choice.forecast
    forecast_notes = []
    if choice.why_no_forecast and not fraction.value:
        forecast_notes = [f"SGLang's default fraction is not checked: {choice.why_no_forecast}"]
    if forecast and forecast.fails and fraction.source not in LOCK_SOURCES:
        forecast_notes = [f"the planner predicts {forecast.verdict}: {explain_verdict(forecast)}"]
    warnings = list(plan.warnings)
    if choice.lock_changes:
        warnings.append(f"its lock entry is stale: {'; '.join(choice.lock_changes)}")
    if fraction.source == SOLO_LOCK and not resolved.options.solo:
        warnings.append("its fraction was tuned on one rank alone; `moe-harness tune` measures all")
    if forecast and fraction.source == PLANNER:
        warnings.append(f"{explain_default(forecast)}; `moe-harness tune` measures a value")
    return replace(
        plan,
        flags=plan.flags | command.fraction_flags(fraction.value),
        fraction=fraction,
        forecast=forecast,
        forecast_notes=forecast_notes,
        warnings=warnings,
    )
