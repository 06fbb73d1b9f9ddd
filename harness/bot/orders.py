"""The inputs with which the bot starts a workflow, and the titles by which it finds the runs."""

import re
from typing import Annotated, ClassVar, Literal, Self

import msgspec

from harness.bot.payloads import Repository
from harness.bot.refusal import quoted

Tier = Literal["base", "extra"]
LABELS: dict[Tier, str] = {"base": "run-ci", "extra": "run-ci-extra"}

Number = Annotated[str, msgspec.Meta(pattern=r"\A[0-9]+\Z")]  # an input is always text
Sha = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{40}\Z")]


class TierOrder(msgspec.Struct, frozen=True):
    """All the tests that one label stands for."""

    workflow: ClassVar[str] = "moe-pr-test.yml"

    tier: Tier
    pull: Number
    sha: Sha
    author: str

    @property
    def title(self) -> str:
        """As the workflow's `run-name` makes it."""
        return f"{self.tier} tests of #{self.pull} at {self.sha} by {self.author}"

    @property
    def section(self) -> tuple[str, str]:
        """Its key and its heading in the results comment."""
        return self.tier, f"{self.tier.capitalize()} tests"

    @classmethod
    def from_title(cls, title: str) -> Self | None:
        found = re.fullmatch(r"(base|extra) tests of #(\d+) at (\w+) by (\S+)", title)
        if not found:
            return None
        return cls(*found.groups())  # type: ignore[arg-type]


class RerunOrder(msgspec.Struct, frozen=True):
    """The tests that one comment names."""

    workflow: ClassVar[str] = "moe-rerun-test.yml"

    pull: Number
    sha: Sha
    comment: Number
    tests: str  # separated by spaces
    variant: str | None = None
    runner: str | None = None

    @property
    def title(self) -> str:
        return f"rerun for #{self.pull} at {self.sha}, comment {self.comment}"

    @property
    def section(self) -> tuple[str, str]:
        what = " ".join(filter(None, (self.tests, self.variant, self.runner)))
        return f"rerun-{self.comment}", f"Rerun of {quoted(what)}"


Order = TierOrder | RerunOrder


class DispatchEvent(msgspec.Struct):
    inputs: dict[str, object]
    ref: str
    repository: Repository


def as_inputs(order: Order) -> dict[str, str]:
    return {name: value for name, value in msgspec.structs.asdict(order).items() if value}
