"""What the operations should give, in plain torch."""

from dataclasses import dataclass

import torch

from harness.ep.job import FIXED_SLOT_MODES, FP8_MODES, SCALE_CHANNELS, Mode
from harness.ep.ranks.inputs import Batch, World

E4M3_MAX = 448
CHUNK_TOKENS = 256


@dataclass(frozen=True)
class Delivery:
    """What a dispatch leaves on one rank. Rows go by target, then by source rank, then by token."""

    rows: torch.Tensor  # bf16, or FP8 with scales
    scales: torch.Tensor | None
    experts: torch.Tensor  # -1 for a choice that concerns another target
    weights: torch.Tensor  # and there 0
    num_tokens_per_expert: list[int]


@dataclass(frozen=True)
class Sum:
    value: torch.Tensor  # fp32
    magnitude: torch.Tensor  # the sum of the terms' sizes, which bounds their rounding


def encode(tokens: torch.Tensor, mode: Mode) -> tuple[torch.Tensor, torch.Tensor | None]:
    if mode not in FP8_MODES:
        return tokens, None
    groups = tokens.float().unflatten(1, (tokens.shape[1] // SCALE_CHANNELS, SCALE_CHANNELS))
    scales = groups.abs().amax(2).clamp(min=1e-4) * (1 / E4M3_MAX)
    return (groups * scales.reciprocal()[..., None]).flatten(1).to(torch.float8_e4m3fn), scales


def decode(rows: torch.Tensor, scales: torch.Tensor | None) -> torch.Tensor:
    return rows.float() * (1 if scales is None else scales.repeat_interleave(SCALE_CHANNELS, 1))


def run_experts(values: torch.Tensor, expert: torch.Tensor) -> torch.Tensor:
    """Stands in for the experts. Each has its own gain, so a reply from the wrong one shows."""
    return (values * (0.5 + (expert * 37 % 101)[..., None] / 64)).bfloat16()


def replies_to(delivery: Delivery) -> torch.Tensor:
    return run_experts(decode(delivery.rows, delivery.scales), delivery.experts.amax(1))


def targets_of(experts: torch.Tensor, world: World, mode: Mode) -> torch.Tensor:
    """A token goes once to each target: a rank or, with fixed slots, an expert."""
    if mode in FIXED_SLOT_MODES:
        return experts
    return experts // world.experts_per_rank


def copies_for(rank: int, world: World, mode: Mode) -> tuple[torch.Tensor, torch.Tensor]:
    """The target and the token of each row that the rank should get, on the CPU."""
    tokens, choices = (world.routing // world.experts_per_rank == rank).nonzero(as_tuple=True)
    count = max(1, len(world.routing))
    keys = (targets_of(world.routing, world, mode)[tokens, choices] * count + tokens).unique()
    return keys // count, keys % count


def dispatch(rank: int, world: World, mode: Mode) -> Delivery:
    targets, tokens = torch.stack(copies_for(rank, world, mode)).to(world.all.tokens.device)
    experts, width = world.all.experts[tokens], world.experts_per_rank
    is_elsewhere = targets_of(experts, world, mode) != targets[:, None]
    counts = (world.routing.flatten() + 1).bincount(minlength=1 + (rank + 1) * width)
    return Delivery(
        *encode(world.all.tokens[tokens], mode),
        experts.masked_fill(is_elsewhere, -1),
        world.all.weights[tokens].masked_fill(is_elsewhere, 0),
        counts[1 + rank * width :][:width].tolist(),
    )


def combine(batch: Batch, world: World, mode: Mode) -> Sum:
    targets = targets_of(batch.experts, world, mode)
    # Of the choices that share a row, the highest expert answers.
    is_apart = targets[:, :, None] != targets[:, None, :]
    answering = batch.experts[:, None, :].masked_fill(is_apart, -1).amax(2)
    weights = batch.weights.masked_fill(batch.experts < 0, 0)
    values = decode(*encode(batch.tokens, mode))
    total = Sum(torch.empty_like(values), torch.empty_like(values))
    for start in range(0, len(values), CHUNK_TOKENS):
        chunk = slice(start, start + CHUNK_TOKENS)
        terms = run_experts(values[chunk, None], answering[chunk]) * weights[chunk, :, None]
        total.value[chunk], total.magnitude[chunk] = terms.sum(1), terms.abs().sum(1)
    return total


def all_reduce(world: World) -> Sum:
    terms = world.all.tokens.unflatten(0, (len(world.starts) - 1, world.starts[1]))
    return Sum(terms.sum(0, dtype=torch.float32), terms.abs().sum(0, dtype=torch.float32))
