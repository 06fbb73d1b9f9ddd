"""Prefill and decode on four GPUs each. It has not run on either runner."""

from harness import Disaggregated, Model, Variant, checks, register

pytestmark = register(
    Model(
        "sgl-project/DeepSeek-V4-Flash-FP8",
        args=[
            "--trust-remote-code",
            "--max-running-requests=128",
            "--cuda-graph-max-bs-decode=128",
        ],
        env={"SGLANG_DSV4_FP4_EXPERTS": "0"},
    ),
    # Parity judges the transfer against the plain variant.
    variants=[Variant(tp=4), Disaggregated(prefill=Variant(tp=4), decode=Variant(tp=4, dp=4))],
    runners=["8-gpu-h200", "8-gpu-gb300"],
    suite=["nightly-8-gpu-common", "nightly-8-gpu-gb300"],
    est_time=900,
)


def test_generates(server):
    checks.generates(server)


def test_parity(server):
    checks.parity(server)


def test_accuracy(server):
    checks.gsm8k(server, floor=0.93)  # as in SGLang's own disaggregated test of this model


def test_speed(server):
    checks.throughput(server, batch_sizes=[1, 8, 16])
