"""Six of Qwen3-235B's layers with dummy weights: a real test of memory that needs one GPU."""

from harness import Model, checks, register

pytestmark = register(
    Model(
        "./registered/1-gpu-models/qwen-30g",
        args=[
            "--load-format=dummy",
            "--grammar-backend=none",
            "--attention-backend=triton",
            "--moe-runner-backend=triton",
            "--sampling-backend=pytorch",
        ],
    ),
    runners=["1-gpu-h100", "1-gpu-h200"],
    suite="manual",
    est_time=90,
)


def test_survives_the_worst_load(server):
    checks.peak_load(server)
