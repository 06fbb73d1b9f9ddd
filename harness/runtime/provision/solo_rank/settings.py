"""What the harness tells a solo rank, and what the rank reports in its log."""

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path

SCRIPT = Path(__file__).with_name("main.py")
VARIABLE = "MOE_HARNESS_SOLO"
REPORT_PREFIX = "[moe-harness] solo patch in use: "


class MirrorError(RuntimeError):
    def __init__(self, what: str) -> None:
        super().__init__(f"solo mode cannot mirror {what}")


@dataclass(frozen=True)
class Settings:
    on_gpu: bool
    tp: int
    dp: int
    card_mib: int | None = None  # the runner's, when this card is larger
    # Filler, by when the real launch would allocate what it stands for.
    before_weights_gib: float = 0
    with_weights_gib: float = 0
    after_pools_gib: float = 0

    @classmethod
    def inherited(cls) -> "Settings":
        return cls(**json.loads(os.environ[VARIABLE]))

    @property
    def env(self) -> dict[str, str]:
        return {VARIABLE: json.dumps(asdict(self))}

    @property
    def patches(self) -> list[str]:
        """Each must have been used by the time that the server is ready."""
        is_needed = {
            "process groups": True,
            "dummy weights": True,
            "end of the pools": True,
            "NCCL": self.on_gpu and self.tp > 1,
            "DP controller": self.dp > 1,
            "card size": bool(self.card_mib),
        }
        return [patch for patch in is_needed if is_needed[patch]]


def report(patch: str) -> None:
    print(f"{REPORT_PREFIX}{patch}", flush=True)
