"""Outcomes and traffic, as text."""

import re
from collections.abc import Iterator
from pathlib import Path

from harness.core.files import near
from harness.core.tables import table
from harness.ep.job import EpJob
from harness.ep.links import LINK_NAMES
from harness.ep.outcome import EpOutcome
from harness.ep.rates import LinkRate, Rates
from harness.ep.traffic import Traffic
from harness.runtime.watchdog.describe import describe_verdict
from harness.runtime.watchdog.failure_analysis import Verdict

MAX_CASES_SHOWN = 8


def describe_outcome(outcome: EpOutcome) -> str:
    job = outcome.job
    lines = [f"ep {job.task} on {outcome.runner}: {job.backend}, {_placement(job)}", ""]
    if outcome.tallies:
        rows = ([t.part, t.ranks, f"{t.run} of {t.planned}", t.failed] for t in outcome.tallies)
        lines += [table(("part", "ranks", "cases run", "failed"), rows), ""]
    if outcome.rates:
        lines += _describe_rates(outcome.rates)
    if outcome.outcome != "passed":
        return "\n".join([*lines, describe_failure(outcome)])
    if job.fault:
        lines.append(f"the injected {job.fault} went unnoticed")
    if outcome.rates and not outcome.rates.judged:
        lines.append("no speed was judged: that takes a link's speed in the profile, and 64 MiB")
    return "\n".join([*lines, f"passed in {outcome.seconds:g} s"])


def describe_failure(outcome: EpOutcome) -> str:
    verdict = Verdict(outcome.diagnosis, outcome.suspects, outcome.stacks)
    lines = [describe_verdict(verdict, f" on {outcome.runner}")]
    if len(cases := list(dict.fromkeys(each.case for each in outcome.mismatches))) > 1:
        shown = cases[:MAX_CASES_SHOWN]
        if len(cases) > MAX_CASES_SHOWN:
            shown.append("...")
        lines.append(f"wrong in {len(cases)} cases: {'; '.join(shown)}")
    lines += [f"rank {rank} ran on {outcome.devices[rank]}" for rank in _of_interest(outcome)]
    return "\n".join([*lines, f"evidence: {near(Path(outcome.evidence))}", outcome.command])


def describe_traffic(traffic: Traffic) -> str:
    def row(link: str, name: str) -> list[str]:
        sizes = (getattr(traffic, f"{link}_{key}") / 1e6 for key in ("bytes", "wire_bytes"))
        rates = (getattr(traffic, f"{link}_{key}") for key in ("gbps", "wire_gbps"))
        load = getattr(traffic, f"{link}_load")
        return [name, *(f"{figure:.1f}" for figure in (*sizes, *rates)), f"{load:.0%}"]

    names = {"rdma": "RDMA", "nvlink": "NVLink"}
    headings = ("link", "logical MB", "wire MB", "logical GB/s", "wire GB/s", "load")
    pace = "as reported" if traffic.is_reported else "at best"
    lines = [
        f"{traffic.nodes} node(s) of {traffic.gpus_per_node} GPUs on {traffic.runner}: a token "
        f"reaches {traffic.nodes_per_token:.2f} nodes and {traffic.ranks_per_token:.2f} ranks",
        f"one GPU's share of a dispatch, which takes {traffic.seconds * 1e3:.3g} ms {pace}:",
        "",
        table(headings, (row(*link) for link in names.items())),
        "",
        f"bottleneck: {names[traffic.bottleneck]}",
    ]
    if max(traffic.rdma_load, traffic.nvlink_load) > 1:
        lines.append(
            "That is more than the profile's link carries: check the routing and the runner."
        )
    return "\n".join(lines)


def _describe_rates(rates: Rates) -> Iterator[str]:
    def figure(rate: LinkRate) -> str:
        if rate.is_slow:
            return f"{rate.gbps:g} SLOW"
        return f"{rate.gbps:g}"

    def floor(rate: LinkRate) -> str:
        if not rate.floor_gbps:
            return "not judged"
        return f"at least {rate.floor_gbps:g}"

    def of_link(rate: LinkRate) -> str:
        return f"{LINK_NAMES[rate.link]} {figure(rate)} ({floor(rate)})"

    rows = (
        [
            *(rate.operation, rate.mode, rate.tokens),
            *(f"{value:g}" for value in (rate.latency_us, rate.logical_gbps, rate.bus_gbps)),
            ", ".join(map(of_link, rate.links)),
        ]
        for rate in rates.operations
    )
    headings = ("operation", "mode", "tokens", "latency us", "logical GB/s", "bus GB/s")
    yield table((*headings, "link GB/s"), rows)
    yield f"\na copy on one device reads and writes {rates.copy_gbps:g} GB/s\n"
    if not (pairs := {(pair.source, pair.target): pair for pair in rates.pairs}):
        return
    floors = {LINK_NAMES[pair.link]: floor(pair) for pair in rates.pairs}
    links = (f"{name} ({text})" for name, text in floors.items())
    yield f"GB/s from each row's rank to each column's, over {' and '.join(links)}:"
    ranks = range(1 + max(pairs)[0])
    figures = {ends: figure(pair) for ends, pair in pairs.items()}
    cells = (
        [source, *(figures.get((source, target), "-") for target in ranks)] for source in ranks
    )
    yield table(("", *map(str, ranks)), cells) + "\n"


def _of_interest(outcome: EpOutcome) -> list[int]:
    """The rank at fault, or else those that the summary singles out."""
    diagnosis = outcome.diagnosis
    if diagnosis.rank is None:
        ranks = set(map(int, re.findall(r"\brank (\d+)", diagnosis.summary)))
    else:
        ranks = {diagnosis.rank}
    return sorted(ranks.intersection(range(len(outcome.devices))))


def _placement(job: EpJob) -> str:
    ranks, nodes = len(job.places), job.places[-1].node + 1
    gpus = len({place for place in job.places if place.gpu is not None})
    where = "the CPU"
    if gpus == 1:
        where = "1 GPU"
    elif gpus > 1:
        where = f"{gpus} GPUs"
    if nodes > 1:
        where += f" of {nodes} nodes"
    kind = "streams" if job.uses_streams else "processes"
    return f"{ranks} {kind} on {where}"
