from collections.abc import Mapping, Sequence

import pytest

from harness.core.errors import InputError
from harness.core.per_runner import PerRunner
from harness.serving.load import PROMPTS, apply_load, fault_in_a_batch
from harness.serving.server import Server, live_of


def require_true_weights(server: Server) -> None:
    """Skip the test if the server has dummy weights, whose output means nothing."""
    if not server.has_true_weights:
        pytest.skip(f"needs true weights, and this {server.mode} run has dummy ones")


def generates(server: Server, tokens: int = 16) -> None:
    """A batch with two requests for each DP rank or replica comes back whole."""
    __tracebackhide__ = True
    if fault := fault_in_a_batch(live_of(server), tokens):
        pytest.fail(fault)


def peak_load(server: Server) -> None:
    """The server survives the requests that take its memory to its peak, as in `tune`."""
    __tracebackhide__ = True
    apply_load(live_of(server))


def answers(server: Server, prompt: str = PROMPTS[0], expected: str = "Paris") -> None:
    """The greedy continuation of `prompt` holds `expected`: the weights are loaded and intact."""
    __tracebackhide__ = True
    require_true_weights(server)
    if expected not in (text := server.generate(prompt).text):
        pytest.fail(
            f"wrong output: {prompt!r} was continued with {text!r}, which lacks {expected!r}"
        )


def greedy(server: Server, expected: Mapping[str, Sequence[int]]) -> None:
    """Each prompt's greedy continuation is exactly the token ids given for it."""
    __tracebackhide__ = True
    if not expected or not all(expected.values()):
        raise InputError("checks.greedy needs at least one prompt, and tokens for each")
    require_true_weights(server)
    longest = max(map(len, expected.values()))
    generations = server.generate_batch(list(expected), longest, ignore_eos=True)
    for (prompt, wanted), generation in zip(expected.items(), generations, strict=True):
        if (got := generation.token_ids[: len(wanted)]) != list(wanted):
            at = next((n for n, token in enumerate(got) if token != wanted[n]), len(got))
            pytest.fail(
                f"wrong output: {prompt!r} diverges at token {at}: {got}, not {list(wanted)}"
            )


def mtp(server: Server, *, min_accept_length: PerRunner[float] | None = None) -> None:
    """An MTP variant accepts drafts, and any other variant accepts none.

    The accept length is the tokens gained per step: 1 when no draft is accepted.
    """
    __tracebackhide__ = True
    if server.variant.mtp:
        require_true_weights(server)
    generations = server.generate_batch(PROMPTS, 32, ignore_eos=True)
    accepted = sum(generation.accepted_drafts for generation in generations)
    if bool(accepted) != bool(server.variant.mtp):
        state = "on" if server.variant.mtp else "off"
        pytest.fail(
            f"MTP is {state}, yet {accepted} drafts were accepted in {len(PROMPTS)} replies"
        )
    if not server.variant.mtp:
        return
    steps = sum(generation.meta.get("spec_verify_ct", 0) for generation in generations)
    length = round(1 + accepted / max(steps, 1), 3)
    live_of(server).check_results.metrics["accept_length"] = length
    if min_accept_length and length < (least := server.for_runner(min_accept_length)):
        pytest.fail(f"too slow: accept_length is {length:g}, under {least:g}", pytrace=False)
