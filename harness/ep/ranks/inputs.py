"""Seeded inputs. Each rank makes all ranks' for itself, so the reference trusts no link."""

import itertools
from dataclasses import dataclass

import torch

from harness.ep.cases import EpCase
from harness.ep.job import SCALE_CHANNELS, EpShape

POOL_ROWS = 512


@dataclass(frozen=True)
class Batch:
    tokens: torch.Tensor  # [tokens, hidden] bf16
    experts: torch.Tensor  # [tokens, topk] int64; -1 is no choice
    weights: torch.Tensor  # [tokens, topk] fp32


@dataclass(frozen=True)
class World:
    """Every rank's batch, end to end."""

    all: Batch
    routing: torch.Tensor  # all.experts, on the CPU
    starts: list[int]  # of each rank, and the end
    experts_per_rank: int

    def batch_of(self, rank: int) -> Batch:
        own = slice(self.starts[rank], self.starts[rank + 1])
        return Batch(self.all.tokens[own], self.all.experts[own], self.all.weights[own])


class Inputs:
    """Only the CPU draws: a GPU's random numbers depend on its model."""

    def __init__(self, shape: EpShape, device: torch.device) -> None:
        self._shape, self._device, self._draw = shape, device, torch.Generator().manual_seed(0)
        groups = (POOL_ROWS, shape.hidden // SCALE_CHANNELS)
        pool = torch.randn(*groups, SCALE_CHANNELS, generator=self._draw)
        # Sizes differ widely, so that a scale in the wrong place shows. The least are clamped.
        pool *= 2.0 ** torch.randint(-20, 4, (*groups, 1), generator=self._draw)
        self._pool = pool.flatten(1).bfloat16().to(device)

    def world_of(self, case: EpCase) -> World:
        draw, count, device = self._draw.manual_seed(case.seed), sum(case.tokens), self._device
        first, second = torch.randint(POOL_ROWS, (2, count), generator=draw).to(device)
        routing = self._route(case, count)
        weights = 0.1 + torch.rand(routing.shape, generator=draw)
        batch = Batch(
            self._pool[first] - self._pool[second], routing.to(device), weights.to(device)
        )
        starts = [0, *itertools.accumulate(case.tokens)]
        return World(batch, routing, starts, self._shape.experts // len(case.tokens))

    def _route(self, case: EpCase, count: int) -> torch.Tensor:
        draw, experts, topk = self._draw, self._shape.experts, self._shape.topk
        if case.routing == "empty":
            return torch.full((count, topk), -1)
        scores = torch.rand(count, experts, generator=draw)
        if case.routing == "skewed":  # Zipf's law
            scores = scores.log() * (1 + torch.randperm(experts, generator=draw))
        owners = torch.arange(experts) // (experts // len(case.tokens))
        is_shunned = (owners != case.seed % len(case.tokens)) & (case.routing == "all-to-one")
        chosen = scores.masked_fill(is_shunned, -1).topk(topk).indices
        chosen[is_shunned[chosen]] = -1  # where a rank has fewer experts than a token wants
        if case.routing == "masked":  # from none of a token's choices to all of them
            odds = torch.rand(count, 1, generator=draw) * 1.2
            chosen[torch.rand(count, topk, generator=draw) < odds] = -1
        return chosen
