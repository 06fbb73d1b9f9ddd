"""Can this machine move tokens between experts at all? No model is needed."""

import pytest

from harness import register_kernels

pytestmark = register_kernels(
    runners=[
        *("1-gpu-h100", "1-gpu-h200", "8-gpu-h100", "8-gpu-h200", "8-gpu-h800", "8-gpu-b200"),
        *("4-gpu-gb300", "8-gpu-gb300", "cpu"),
    ],
    suite="nightly-kernels",
    est_time=240,
)


def test_our_kernels(ep):
    if not ep.gpus_per_node or ep.nodes > 1:
        pytest.skip("they need the GPUs of one node")
    ep.check(backend="kernels", repeat=200)


def test_torch_distributed(ep):
    ep.check(backend="torch")


def test_deepep(ep):
    if not ep.gpus_per_node:
        pytest.skip("it needs GPUs")
    ep.check(backend="deepep", skip_if_missing=True)


def test_speed(ep):
    ep.bench()
