"""Compare a result with the reference, and say which rank, token and expert are wrong."""

import bisect
from typing import NamedTuple

import torch

from harness.ep.job import Mode
from harness.ep.ranks import reference
from harness.ep.ranks.inputs import World
from harness.ep.ranks.reference import Delivery, Sum

BF16_ROUNDING = 2**-8
FP32_SUMMING = 2**-19

_PARTS = {"rows": "channel", "scales": "scale", "experts": "choice", "weights": "weight"}


class Difference(NamedTuple):
    text: str
    involved: list[int]  # the ranks that took part in every wrong row


def of_dispatch(got: Delivery, rank: int, world: World, mode: Mode) -> Difference | None:
    """Bit for bit."""
    want = reference.dispatch(rank, world, mode)
    common = min(len(got.rows), len(want.rows))
    wrong = {
        part: _bits(getattr(got, part)[:common]) != _bits(wanted[:common])
        for part in _PARTS
        if (wanted := getattr(want, part)) is not None
    }
    rows = torch.stack([bits.any(1) for bits in wrong.values()]).any(0).nonzero()[:, 0].tolist()
    if not rows and len(got.rows) == len(want.rows):
        return _of_counts(got, want, rank, world)

    tokens = reference.copies_for(rank, world, mode)[1].tolist()

    def name(row: int) -> str:
        source = bisect.bisect(world.starts, tokens[row]) - 1
        token = tokens[row] - world.starts[source]
        return f"token {token} of rank {source} for {_experts(want.experts[row])}"

    if len(got.rows) != len(want.rows):
        first = [*rows, common][0]
        text = f"rank {rank} got {len(got.rows)} rows in place of {len(want.rows)}"
        if first < len(tokens):
            text += f", and the first out of place is {name(first)}"
        return Difference(text, list(range(len(world.starts) - 1)))
    part = next(part for part in wrong if wrong[part][rows[0]].any())
    column = int(wrong[part][rows[0]].nonzero()[0])
    found, wanted = (getattr(each, part)[rows[0]].double()[column].item() for each in (got, want))
    text = f"rank {rank} got {name(rows[0])} with {_PARTS[part]} {column} as {found:g}"
    text += f", not {wanted:g} ({len(rows)} of {common} rows differ)"
    sources = {bisect.bisect(world.starts, tokens[row]) - 1 for row in rows}
    if len(sources) == 1:
        return Difference(text, sorted({*sources, rank}))
    return Difference(text, [rank])


def of_combine(
    got: torch.Tensor, rank: int, world: World, mode: Mode, early_roundings: int
) -> Difference | None:
    batch = world.batch_of(rank)
    want = reference.combine(batch, world, mode)
    if not (wrong := _beyond_rounding(got, want, early_roundings)):
        return None
    tokens, detail = wrong
    owners = (batch.experts[tokens] // world.experts_per_rank).tolist()
    involved = set.intersection(*({rank, *of_token} for of_token in owners)) - {-1}
    name = f"token {tokens[0]} from {_experts(batch.experts[tokens[0]])}"
    return Difference(f"rank {rank} combined {name} {detail}", sorted(involved))


def of_all_reduce(
    got: torch.Tensor, rank: int, world: World, early_roundings: int
) -> Difference | None:
    if not (wrong := _beyond_rounding(got, reference.all_reduce(world), early_roundings)):
        return None
    everyone = list(range(len(world.starts) - 1))
    return Difference(f"rank {rank} summed token {wrong[0][0]} {wrong[1]}", everyone)


def _of_counts(got: Delivery, want: Delivery, rank: int, world: World) -> Difference | None:
    pairs = zip(got.num_tokens_per_expert, want.num_tokens_per_expert, strict=True)
    for expert, (found, wanted) in enumerate(pairs, rank * world.experts_per_rank):
        if found != wanted:
            text = f"rank {rank} counted {found} tokens for expert {expert}, not {wanted}"
            return Difference(text, list(range(len(world.starts) - 1)))
    return None


def _beyond_rounding(
    got: torch.Tensor, want: Sum, early_roundings: int
) -> tuple[list[int], str] | None:
    """The wrong tokens, and words for the first. An fp32 sum may be rounded to bf16 only once."""
    allowed = want.magnitude * (FP32_SUMMING + early_roundings * BF16_ROUNDING)
    is_right = (got - want.value).abs() <= allowed + want.value.abs() * BF16_ROUNDING  # not NaN
    if not (tokens := (~is_right).any(1).nonzero()[:, 0].tolist()):
        return None
    at = tokens[0], int((~is_right[tokens[0]]).nonzero()[0])
    text = f"with channel {at[1]} as {float(got[at]):g}, not {float(want.value[at]):g}"
    return tokens, f"{text} ({len(tokens)} of {len(got)} tokens differ)"


def _bits(values: torch.Tensor) -> torch.Tensor:
    integers = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
    return values.view(integers[values.element_size()])


def _experts(choices: torch.Tensor) -> str:
    chosen = [str(expert) for expert in choices.tolist() if expert >= 0]
    if not chosen:
        return "no expert"
    noun = "experts" if len(chosen) > 1 else "expert"
    return f"{noun} {', '.join(chosen)}"
