"""What a run of the shipped smoke suite must leave behind, however it was installed."""

TESTS_PER_VARIANT = 4


def assert_smoke_suite_passed(project, variants):
    assert list(project.outcomes().values()) == ["passed"] * TESTS_PER_VARIANT * len(variants)
    speed = project.results()["test_speed[TP2+DP2+MTP]"]["metrics"]
    assert speed["output_tps.bs4.in32.out12"] > 0
    assert project.results()["test_parity[TP2+DP2+MTP]"]["metrics"]["parity_logprob_error"] < 0.001
    assert sorted(a["variant"] for a in project.attempts()) == variants
    for attempt in project.attempts():
        assert (attempt["engine_version"], attempt["mode"]) == ("1.0.1", "cpu")
        assert list(attempt["phases_s"])[-3:] == [
            "loading weights",
            "allocating the KV cache",
            "warming up",
        ]
