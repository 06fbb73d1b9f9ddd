import pytest

from harness.core.stats import binomial_at_most, t_with_tail


@pytest.mark.parametrize(
    ("tail", "freedom", "tabulated"),
    [
        (0.025, 1, 12.706),
        (0.025, 2, 4.303),
        (0.001, 4, 7.173),
        (0.001, 19, 3.579),
        (0.05, 120, 1.658),
    ],
)
def test_students_t_matches_the_tables(tail, freedom, tabulated):
    assert t_with_tail(tail, freedom) == pytest.approx(tabulated, abs=0.001)


@pytest.mark.parametrize(
    ("count", "rate", "chance"), [(1, 0.5, 5 / 16), (3, 1, 0), (4, 1, 1), (0, 0, 1), (-1, 0.5, 0)]
)
def test_the_binomial_distribution_of_four_trials(count, rate, chance):
    assert binomial_at_most(count, 4, rate) == pytest.approx(chance)
