from dataclasses import replace

import pytest

from harness.core.errors import InputError
from harness.ep import cases
from harness.ep.arrangement import EpRequest, arrange
from harness.ep.job import EpJob, Place
from harness.ep.outcome import tally
from harness.ep.reports import Mismatch, RankProgress
from harness.ep.site import Site

CPU, ONE, FOUR, EIGHT, CLUSTER = Site(1, 0), Site(1, 1), Site(1, 4), Site(1, 8), Site(4, 8)


@pytest.mark.parametrize(
    ("task", "site", "backend", "sizes", "distinct_places", "uses_streams"),
    [
        ("check", EIGHT, "kernels", [2, 4, 8], 8, False),
        ("check", FOUR, "kernels", [2, 4], 4, False),
        ("check", Site(1, 7), "kernels", [2, 4, 7], 7, False),
        ("check", Site(2, 1), "torch", [2], 2, False),
        ("check", ONE, "kernels", [2, 4, 8], 1, False),
        ("check", CPU, "torch", [2, 4, 8], 1, False),
        ("check", CLUSTER, "torch", [2, 4, 8, 32], 32, False),
        ("bench", FOUR, "kernels", [4], 4, False),
        ("bench", Site(1, 7), "kernels", [7], 7, False),
        ("bench", ONE, "kernels", [8], 1, True),
        ("bench", CLUSTER, "torch", [32], 32, False),
    ],
)
def test_the_defaults_fit_the_machine(task, site, backend, sizes, distinct_places, uses_streams):
    job = arrange(task, EpRequest(), site)
    assert (job.backend, job.sizes, job.uses_streams) == (backend, sizes, uses_streams)
    assert len(set(job.places)) == distinct_places


def test_few_ranks_still_span_a_cluster():
    assert arrange("check", EpRequest(ranks=[2]), Site(2, 4)).places == [Place(0, 0), Place(1, 0)]


def test_a_job_reaches_the_ranks_whole():
    job = arrange("check", EpRequest(inject="flipped-bit:3:all-reduce", topk=2), EIGHT)
    assert (EpJob.from_json(job.to_json()), job.modes, job.sizes) == (job, ["all-reduce"], [8])


@pytest.mark.parametrize(
    ("task", "site", "fields", "message"),
    [
        ("check", CPU, {"backend": "kernels"}, "needs a GPU"),
        ("check", CLUSTER, {"backend": "kernels"}, "reach one node"),
        ("check", ONE, {"backend": "deep-ep"}, "did you mean deepep"),
        ("check", ONE, {"backend": "torch", "streams": True}, "--streams is for the kernels"),
        ("check", ONE, {"backend": "torch", "modes": ["graph"]}, "has no graph"),
        ("check", ONE, {"modes": "bf16"}, "takes a list"),
        ("check", ONE, {"ranks": [3], "experts": 256}, "equally by 3 ranks"),
        ("check", ONE, {"ranks": [32]}, "too many"),
        ("check", ONE, {"topk": 8, "experts": 4}, "cannot choose 8 of 4"),
        ("check", ONE, {"tokens": 1 << 20}, "from 1 to 16384"),
        ("check", ONE, {"timeout_s": 1e8}, "3600 s at most"),
        ("check", ONE, {"inject": "flipped-bit:8"}, "no rank 8"),
        ("check", ONE, {"inject": "flipped-bit:-1"}, "KIND"),
        ("check", ONE, {"inject": "flipped-bits"}, "did you mean flipped-bit"),
        ("check", ONE, {"inject": "flipped-bit", "modes": ["all-reduce"]}, "has no dispatch"),
        ("check", CPU, {"inject": "dropped-signal"}, "only the kernels' signals"),
        ("check", CLUSTER, {"ranks": [2]}, "equally by 4 nodes"),
        ("check", FOUR, {"backend": "torch", "ranks": [8]}, "avoid their links"),
        ("check", ONE, {"seed": 1 << 70}, "seed must be"),
        ("bench", FOUR, {"ranks": [8]}, "would take turns"),
        ("bench", ONE, {"backend": "torch"}, "would take turns"),
        ("bench", EIGHT, {"ranks": [2, 4]}, "one number of ranks"),
    ],
)
def test_what_cannot_work_is_refused(task, site, fields, message):
    with pytest.raises(InputError, match=message):
        arrange(task, EpRequest(**fields), site)


def test_the_soak_follows_its_seed_alone():
    job = arrange("check", EpRequest(repeat=300), EIGHT)
    rounds = list(cases.soak(job, 8))
    assert rounds[:100] == list(cases.soak(replace(job, soak_rounds=100), 8))
    assert rounds != list(cases.soak(replace(job, seed=1), 8))
    assert len({(case.mode, case.routing) for case in rounds}) == 25


def test_a_case_has_run_only_once_every_rank_has_run_it():
    job = arrange("check", EpRequest(ranks=[2], modes=["bf16"], repeat=5), EIGHT)
    wrong = [Mismatch(rank, "", 2, 8, "combine", "", []) for rank in (0, 1)]
    assert [t.run for t in tally(job, [RankProgress(0, 2, 8, 5)])] == [0, 0]
    both = tally(job, [RankProgress(0, 2, 8, 5), RankProgress(1, 2, 8, 3), *wrong])
    assert [(t.part, t.run, t.failed) for t in both] == [("suite", 8, 0), ("soak", 3, 1)]
