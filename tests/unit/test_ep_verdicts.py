"""From the ranks' reports to a diagnosis, for faults and machines that CI does not have."""

import itertools
from functools import partial

import pytest

from harness.core.runner import load_runners
from harness.diagnose.diagnosis import diagnose_failure
from harness.diagnose.signature import load_signatures
from harness.ep.arrangement import EpRequest, arrange
from harness.ep.blame import describe_mismatches, describe_timeouts
from harness.ep.describe import describe_outcome
from harness.ep.outcome import EpOutcome
from harness.ep.rates import describe_slowness, measure
from harness.ep.reports import Mismatch, Timeout, Timing, Transfer
from harness.ep.site import Site
from support import REPO

RUNNERS = load_runners(REPO)
DIAGNOSE = partial(diagnose_failure, signatures=load_signatures())
GB = 10**9


def verdict(note):
    diagnosis = DIAGNOSE(f"[moe-harness] {note}")
    return diagnosis.category, diagnosis.rank


def waits(rank, step, *awaited):
    return Timeout(rank, "balanced, bf16, 4 ranks", step, "combine", list(awaited))


def wrong(rank, involved, number=0, operation="dispatch"):
    return Mismatch(rank, "balanced, bf16, 4 ranks", 4, number, operation, "it differs", involved)


@pytest.mark.parametrize(
    ("timeouts", "rank"),
    [
        ([waits(0, 5, 2), waits(1, 5, 2), waits(3, 5, 2)], 2),
        ([waits(0, 6, 3), waits(1, 6, 3), waits(2, 6, 3), waits(3, 5, 2)], 2),
        ([waits(0, 5, 2, 3), waits(1, 5, 2, 3)], None),
        ([waits(0, 5, 1), waits(1, 5, 0)], None),
    ],
    ids=["missing", "fallout", "two missing", "a dead link"],
)
def test_who_is_blamed_for_a_timeout(timeouts, rank):
    assert verdict(describe_timeouts(timeouts, 10)) == ("ep-timeout", rank)


@pytest.mark.parametrize(
    ("mismatches", "rank"),
    [
        ([wrong(0, [3, 0]), wrong(1, [3, 1])], 3),
        ([wrong(0, [3, 0])], None),
        ([wrong(0, [3, 0]), wrong(1, [3, 1], number=1)], 3),
        ([wrong(0, [3, 0]), wrong(0, [2, 0], number=1)], 0),
        ([wrong(2, [2])], 2),
        ([wrong(0, [0]), wrong(1, [1])], None),
        ([wrong(1, [0, 1], operation="combine"), wrong(3, [3])], 3),
        ([wrong(3, [3]), wrong(1, [1], number=1)], None),
        ([wrong(1, [0, 1], operation="combine")], None),
    ],
    ids=[
        "a sender",
        "one pair",
        "its sender",
        "its receiver",
        "a receiver",
        "everyone",
        "fallout",
        "scattered",
        "either",
    ],
)
def test_who_is_blamed_for_a_wrong_result(mismatches, rank):
    assert verdict(describe_mismatches(mismatches)) == ("accuracy", rank)


def bench(runner, site, pair_gbps=lambda source, target: 350, seconds=1e-3, **fields):
    """Every rank sends 2,500 rows to every rank."""
    job = arrange("bench", EpRequest(**fields), site)
    ranks = range(len(job.places))
    kinds = [("bf16", "dispatch"), ("fp8", "dispatch"), ("all-reduce", "all-reduce")]
    kinds += [("low-latency", "dispatch")] * ("modes" in fields)
    timings = [
        Timing(rank, mode, [operation], seconds, [2500 for _ in ranks])
        for mode, operation in kinds
        if mode in job.modes
        for rank in ranks
    ]
    pairs = itertools.permutations(ranks, 2)
    transfers = [Transfer(*pair, GB, 1 / pair_gbps(*pair)) for pair in pairs if pair_gbps]
    rates = measure(job, RUNNERS[runner], timings, [Transfer(0, 0, GB, 1 / 2000), *transfers])
    outcome = EpOutcome(
        outcome="passed", runner=runner, job=job, seconds=1, rates=rates, evidence=""
    )
    return rates, describe_outcome(outcome)


def test_each_bandwidth_follows_its_definition():
    rates, _ = bench("8-gpu-h200", Site(1, 8), seconds=5e-4)
    bf16, fp8, reduce = rates.operations
    logical, algorithm = 8 * 2500 * 14336 / 5e5, 4096 * 14336 / 5e5
    found = bf16.logical_gbps, bf16.bus_gbps, bf16.links[0].gbps, fp8.logical_gbps
    wanted = logical, logical * 7 / 8, logical * 7 / 8, logical * 7392 / 14336
    assert found == pytest.approx(wanted, rel=1e-3)
    found = reduce.logical_gbps, reduce.bus_gbps
    assert found == pytest.approx((algorithm, algorithm * 14 / 8), rel=1e-3)
    assert (bf16.latency_us, bf16.links[0].link, describe_slowness(rates)) == (500, "nvlink", None)


def test_ranks_that_share_a_gpu_are_hbm_traffic_even_on_a_machine_with_nvlink():
    rates, text = bench("8-gpu-h200", Site(1, 8), lambda *pair: 1900, streams=True)
    (link,) = rates.operations[0].links
    assert (link.bytes, link.floor_gbps) == (8 * (4096 + 8 * 2500) * 14336, 2000)
    assert ({pair.link for pair in rates.pairs}, link.link) == ({"hbm"}, "hbm")
    assert "NVLink" not in text


@pytest.mark.parametrize(
    ("pair_gbps", "slow_pairs", "rank"),
    [
        (lambda *pair: 240 if pair == (2, 5) else 350, 1, None),
        (lambda *pair: 50 if 6 in pair else 350, 14, 6),
        (lambda *pair: 50, 56, None),
    ],
    ids=["one pair", "one GPU", "all alike"],
)
def test_slow_pairs_show(pair_gbps, slow_pairs, rank):
    rates, text = bench("8-gpu-h200", Site(1, 8), pair_gbps, seconds=5e-4)
    assert text.count("SLOW") == slow_pairs
    assert verdict(describe_slowness(rates)) == ("performance", rank)


def test_a_slow_operation_shows_over_healthy_links():
    rates, _ = bench("8-gpu-h200", Site(1, 8), seconds=2e-3)
    assert "bf16 dispatch moves 125.4 GB/s over NVLink, under 180" in describe_slowness(rates)


def test_pairs_across_nodes_are_held_to_the_network():
    rates, _ = bench("8-gpu-h200", Site(2, 8), lambda s, t: 350 if s // 8 == t // 8 else 45)
    assert {(pair.link, pair.gbps) for pair in rates.pairs} == {("nvlink", 350), ("network", 45)}
    assert describe_slowness(rates) is None


def test_a_rack_that_falls_back_to_its_network_is_slow():
    rates, _ = bench("8-gpu-gb300", Site(2, 4), lambda s, t: 700 if s // 4 == t // 4 else 90)
    assert "90 GB/s over NVLink, under 360 (32 of 56 pairs)" in describe_slowness(rates)


@pytest.mark.parametrize(("nodes", "rdma_gbps", "fullest"), [(2, 43, "NVLink"), (4, 58, "network")])
def test_deepep_across_nodes_is_judged_on_its_fullest_link(nodes, rdma_gbps, fullest):
    def slowness(slowdown):
        seconds = slowdown * 16384 * 7392 * {2: 1.99, 4: 3.61}[nodes] / rdma_gbps / GB
        fields = {"backend": "deepep", "modes": ["fp8"], "seconds": seconds, "tokens": 16384}
        return describe_slowness(bench("8-gpu-h800", Site(nodes, 8), None, **fields)[0])

    assert slowness(1) is None  # DeepEP's published figures
    assert f"over {fullest}," in slowness(3)


@pytest.mark.parametrize(("times_its_floor", "is_slow"), [(2.4, False), (2.6, True)])
def test_low_latency_has_more_leeway(times_its_floor, is_slow):
    seconds = times_its_floor * 8 * (128 * 14336 + 8 * 2500 * 7392) / 4000 / GB
    rates, _ = bench("1-gpu-h200", Site(1, 1), None, seconds, modes=["low-latency"])
    assert bool(describe_slowness(rates)) == is_slow


def test_a_bench_says_when_it_judged_nothing():
    rates, text = bench("8-gpu-h200", Site(1, 8), None, backend="torch")
    assert (rates.judged, "no speed was judged" in text) == (0, True)
    assert "no speed was judged" not in bench("8-gpu-h200", Site(1, 8), backend="torch")[1]
