from harness.core.stats import binomial_at_most, solve

TAIL = 0.025


def failure_rate_interval(failures: int, runs: int) -> tuple[float, float]:
    """The exact (Clopper-Pearson) 95% interval, which also holds for no failure at all."""
    low, high = 0.0, 1.0
    if failures:
        low = solve(lambda p: binomial_at_most(failures - 1, runs, p) > 1 - TAIL)
    if failures < runs:
        high = solve(lambda p: binomial_at_most(failures, runs, p) > TAIL)
    return low, high
