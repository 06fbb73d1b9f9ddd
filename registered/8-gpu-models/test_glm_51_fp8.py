from harness import MTP, Model, Variant, checks, register

pytestmark = register(
    Model(
        "zai-org/GLM-5.1-FP8",
        args=[
            "--trust-remote-code",
            "--reasoning-parser=glm45",
            "--tool-call-parser=glm47",
            "--enable-metrics",
        ],
    ),
    variants=[Variant(tp=8), Variant(tp=8, dp=8), Variant(tp=8, dp=8, mtp=MTP(steps=3))],
    runners=["8-gpu-h200", "8-gpu-b200"],
    suite="nightly-8-gpu-common",
    est_time=600,
    # As in SGLang's own test. At 0.9, TP8+DP8 ran out of memory on B200 (sglang#25453).
    mem_fraction=0.85,
)


def test_generates(server):
    checks.generates(server)


def test_answers(server):
    checks.answers(server)


def test_accuracy(server):
    checks.gsm8k(server, reference=0.967)


def test_speed(server):
    checks.throughput(server, batch_sizes=[1, 8, 16])


def test_parity(server):
    checks.parity(server)


def test_drafts(server):
    checks.mtp(server)
