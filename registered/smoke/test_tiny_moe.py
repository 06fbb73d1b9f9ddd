"""Real SGLang on the CPU, serving a 3 MB DeepSeek-V3 that the harness makes."""

import json

from harness import MTP, TINY_MOE, Model, Variant, checks, register

pytestmark = register(
    Model(TINY_MOE),
    variants=[Variant(tp=2), Variant(tp=2, dp=2), Variant(tp=2, dp=2, mtp=MTP(steps=2))],
    runners=["cpu"],
    suite="smoke",
    est_time=60,
)


def test_greedy_output_equals_transformers(server):
    reference = json.loads((server.model_path / "greedy_reference.json").read_text())
    checks.greedy(server, reference)


def test_drafts_are_accepted_only_with_mtp(server):
    checks.mtp(server)


def test_parity(server):
    checks.parity(server)


def test_speed(server):
    checks.throughput(server, batch_sizes=[1, 4], input_len=32, output_len=12)
