"""The check that every solo launch gets: load it, time it, and compare it with main."""

import re
from collections.abc import Iterator, Sequence

from harness.core.attempt_folders import MEMORY_TRACE, SERVER_LOG
from harness.core.check_results import CheckResults
from harness.core.errors import InfrastructureError
from harness.core.records import SOLO_PHASES, SoloRecord
from harness.core.stats import MIN_PAST_RUNS
from harness.runtime.host.gpu_memory import read_free_gib
from harness.serving.live_server import LiveServer
from harness.serving.load import apply_load
from harness.serving.solo.phases import memory_by_phase
from harness.serving.solo.regressions import (
    STEP_TIMES,
    Metrics,
    PastValues,
    lost_to_others_gib,
    memory_regression,
    slowdowns,
    time_limit_ms,
)
from harness.serving.solo.step_times import step_times_ms


def check_solo(server: LiveServer, results: CheckResults, label: str = "") -> list[str]:
    """Adds the metrics to `results`, with `label` after their names. Returns the regressions.

    Call it before any other request, so that every run measures the same thing.
    """
    solo = server.attempt.solo
    assert solo
    suffix = "".join(f".{part}" for part in (label, _card_label(solo)) if part)

    def past(name: str) -> Sequence[float]:
        # A step is judged to 3%, and machines with the same GPU differ by more than that.
        machine = server.attempt.machine if name in STEP_TIMES else None
        return results.past_values(name + suffix, machine=machine)

    now = measure(server)
    if any(slowdowns(now, past)):  # once more, in case the machine was busy for a moment
        now |= {name: min(ms, now[name]) for name, ms in step_times_ms(server, seed=1).items()}
    results.metrics |= {name + suffix: value for name, value in now.items()}
    results.notes += _describe(now, past)
    regressions = [memory_regression(now, past), *slowdowns(now, past)]
    return [regression.message for regression in regressions if regression]


def measure(server: LiveServer) -> dict[str, float]:
    attempt, folder = server.attempt, server.evidence_folder
    ready_index = len(read_free_gib(folder / MEMORY_TRACE)) - 1
    apply_load(server)
    metrics = step_times_ms(server, seed=0)
    metrics["kv_tokens"] = server.info()["max_total_num_tokens"]
    assert attempt.solo
    if not attempt.solo.usable_gib:  # on the CPU
        return metrics
    if ready_index < 0:
        raise InfrastructureError("NVML gave no reading of the memory")
    free_gib = read_free_gib(folder / MEMORY_TRACE)
    with (folder / SERVER_LOG).open(errors="replace") as log:
        metrics |= memory_by_phase(log, free_gib, ready_index, attempt.solo)
    return metrics | {"given_fraction": attempt.fraction.value or 0}


def _card_label(solo: SoloRecord) -> str:
    """Another card has other kernels, so it gets baselines of its own."""
    return "-".join(re.findall(r"[a-z0-9]+", (solo.stand_in_card or "").lower()))


def _describe(now: Metrics, past: PastValues) -> Iterator[str]:
    if "pools_gib" in now:
        names = [*SOLO_PHASES, "pools_gib", "headroom_gib"]
        sizes = (f"{name.removesuffix('_gib').replace('_', ' ')} {now[name]:.2f}" for name in names)
        yield f"GiB: {', '.join(sizes)}"
        if not past("pools_gib"):
            yield "memory is not judged: the history has no passing solo run"
        if lost_gib := lost_to_others_gib(now, past):
            yield f"the GPU had {lost_gib:.2f} GiB less free than main's, so no pool is judged"
    yield f"the KV pool holds {now['kv_tokens']:,.0f} tokens"
    for name, step in STEP_TIMES.items():
        if name not in now:
            continue
        verdict = f"not judged: under {MIN_PAST_RUNS} passing solo runs on this machine"
        if limit := time_limit_ms(past(name)):
            verdict = f"the limit from main's runs is {limit:.4g} ms"
        yield f"{step} takes {now[name]:.4g} ms; {verdict}"
