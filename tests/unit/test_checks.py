from types import SimpleNamespace

import pytest

from harness import MTP, Server, Variant, checks
from harness.core.check_results import CheckResults
from harness.core.errors import InputError
from harness.engines.client import Generation
from harness.engines.server_info import layout_of


def server(tokens=(1, 2, 3), text="", drafts=0, variant=None, has_true_weights=True):
    generation = Generation(text, list(tokens), drafts, {"spec_verify_ct": 2})
    live = SimpleNamespace(
        **dict.fromkeys(("url", "api_key", "model", "model_path", "runner", "evidence_folder")),
        generate_batch=lambda prompts, *args, **options: [generation] * len(prompts),
        variant=variant or Variant(),
        has_true_weights=has_true_weights,
        mode="rehearsal",
        role=None,
        check_results=CheckResults(),
        for_runner=lambda value: value,
    )
    return Server(live)


@pytest.mark.parametrize(
    ("check", "message"),
    [
        (lambda: checks.generates(server(), 4), r"got lengths \[3, 3\]"),
        (lambda: checks.answers(server(text="Lyon")), "lacks 'Paris'"),
        (lambda: checks.greedy(server(), {"p": [1, 9, 3]}), "diverges at token 1"),
        (lambda: checks.greedy(server(), {"p": [1, 2, 3, 4]}), "diverges at token 3"),
        (lambda: checks.mtp(server(variant=Variant(mtp=MTP()))), "MTP is on, yet 0 drafts"),
        (lambda: checks.mtp(server(drafts=1)), "MTP is off, yet 4 drafts"),
        (
            lambda: checks.mtp(server(drafts=1, variant=Variant(mtp=MTP())), min_accept_length=2),
            "accept_length is 1.5, under 2",
        ),
    ],
)
def test_each_check_can_fail(check, message):
    with pytest.raises(pytest.fail.Exception, match=message):
        check()


def test_an_empty_reference_is_no_pass():
    with pytest.raises(InputError, match="at least one prompt"):
        checks.greedy(server(), {})


@pytest.mark.parametrize("check", [checks.answers, checks.mtp])
def test_checks_of_meaning_skip_on_dummy_weights(check):
    with pytest.raises(pytest.skip.Exception, match="needs true weights"):
        check(server(variant=Variant(mtp=MTP()), has_true_weights=False))


@pytest.mark.parametrize(
    ("info", "layout"),
    [
        ({"dp_size": 8, "enable_dp_attention": True}, "TP8+DP8"),
        ({"dp_size": 1, "attn_dp_size": 4, "speculative_algorithm": "EAGLE"}, "TP8+DP4+MTP"),
        ({"dp_size": 2, "ep_size": 8}, "TP8+EP8+R2"),
    ],
)
def test_a_running_servers_layout_is_read_in_either_generations_terms(info, layout):
    assert layout_of({"tp_size": 8} | info).layout == layout
