from harness.core.stats import binomial_at_most, solve

TAIL = 0.025


def failure_rate_interval(failures: int, runs: int) -> tuple[float, float]:
    """The exact (Clopper-Pearson) 95% interval, which also holds for no failure at all."""
    low = solve(lambda p: binomial_at_most(failures - 1, runs, p) > 1 - TAIL) if failures else 0.0
    high = solve(lambda p: binomial_at_most(failures, runs, p) > TAIL) if failures < runs else 1.0
    return low, high
