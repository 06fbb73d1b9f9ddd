import json

import numpy as np
import pytest

from harness.ep.job import EpShape
from harness.ep.traffic import Topology, fan_out

H800 = ("ep", "traffic", "--runner=8-gpu-h800")


# DeepEP's published figures, and what a simulation of its test routing makes of them.
@pytest.mark.parametrize(
    ("ep", "reported", "nodes", "ranks", "wire", "nvlink", "bottleneck"),
    [
        (16, 43, 1.99, 6.52, 21.5, 140.6, "nvlink"),
        (32, 58, 3.62, 7.27, 43.5, 116.5, "rdma"),
        (64, 51, 3.98, 7.46, 44.6, 95.6, "rdma"),
    ],
)
def test_deepeps_table(command, ep, reported, nodes, ranks, wire, nvlink, bottleneck):
    args = (*H800, "--ep", ep, "--json")
    traffic = json.loads(command(*args, "--reported-rdma", reported))
    keys = ("nodes_per_token", "ranks_per_token", "rdma_wire_gbps", "nvlink_gbps")
    assert [traffic[key] for key in keys] == pytest.approx([nodes, ranks, wire, nvlink], rel=0.003)
    assert traffic["bottleneck"] == json.loads(command(*args))["bottleneck"] == bottleneck


@pytest.mark.parametrize(
    ("experts", "topk", "nodes", "gpus", "limit"),
    [(256, 8, 8, 8, 4), (256, 8, 4, 4, 1), (64, 6, 16, 2, 3), (16, 8, 2, 8, 4), (128, 4, 1, 8, 4)],
)
def test_the_fan_out_is_that_of_a_real_router(experts, topk, nodes, gpus, limit):
    scores = np.random.default_rng(0).random((8000, nodes, experts // nodes))
    best = scores.max(2, keepdims=True)
    kept = best >= np.sort(best, 1)[:, [-min(limit, nodes)]]
    chosen = np.argsort(-(scores * kept).reshape(-1, experts))[:, :topk]

    def distinct(groups):
        return np.mean([len(set(row)) for row in (chosen // (experts // groups)).tolist()])

    found = fan_out(EpShape(experts=experts, topk=topk), Topology(nodes, gpus), limit)
    assert found == pytest.approx((distinct(nodes), distinct(nodes * gpus)), rel=0.01)


def test_with_no_figure_the_bottleneck_is_full(command):
    traffic = json.loads(command(*H800, "--ep=32", "--json", "--dtype=bf16", "--tokens=100"))
    assert (traffic["rdma_wire_gbps"], traffic["rdma_load"]) == (50, 1)
    assert traffic["rdma_wire_bytes"] == pytest.approx(100 * 14336 * 3.62 * 3 / 4, rel=0.002)


def test_one_node_uses_only_nvlink(command):
    traffic = json.loads(command(*H800, "--ep=8", "--reported-nvlink=152", "--json"))
    assert (traffic["rdma_bytes"], traffic["nvlink_wire_gbps"]) == (0, 133)
    assert "bottleneck: NVLink" in command(*H800, "--ep=64", "--gpus-per-node=72")
    rack = command("ep", "traffic", "--runner=8-gpu-gb300", "--ep=64", "--json")
    assert json.loads(rack)["rdma_bytes"] == 0


def test_an_impossible_figure_is_pointed_out(command):
    assert "more than the profile's link" in command(*H800, "--ep=32", "--reported-rdma=90")
    assert "more than" not in command(*H800, "--ep=32")


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("--ep=12", "whole nodes of 8"),
        ("--ep=24", "256 experts cannot be shared equally by 24"),
        ("--ep=1", "give --ep 2 or more"),
        ("--ep=8 --reported-rdma=40", "use no RDMA"),
        ("--ep=16 --reported-rdma=nan", "must be a positive number"),
        ("--ep=256 --gpus-per-node=1", "cannot give 8"),
        ("--ep=16 --runner=cpu", "gives no rdma_gbps"),
        ("--ep=16 --hidden=100", "multiple of 128"),
    ],
)
def test_bad_input(command, args, message):
    assert message in command(*H800, *args.split(), code=2)
