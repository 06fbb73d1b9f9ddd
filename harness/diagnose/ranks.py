"""Rank labels, such as `DP3 TP3` or `rank 5`, and the global ranks that they stand for."""

import re
from dataclasses import dataclass

_PART = r"(?:DP|PP|TP|EP|ATTN_CP|MOE_DP)\d+"
_PARTS = re.compile(rf"(?:[ _]{_PART})+(?=[ \]]|$)")
_ENGINE_PREFIX = re.compile(
    rf"(?:\d:\d\d(?:[.,]\d+)?|\((?:Ray|Vllm)?Worker)((?:[ _]{_PART})+)[ \]]"
)
_TORCH_PREFIX = re.compile(r"(?:\[rank ?|Rank |RANK |Worker rank=)(\d+)(?:\]| pid=)")


def label_in_prefix(text: str) -> str | None:
    """The last label in `text`: another process's output may be glued on before it."""
    if labels := _ENGINE_PREFIX.findall(text):
        return " ".join(re.findall(_PART, labels[-1]))
    if ranks := _TORCH_PREFIX.findall(text):
        return f"rank {ranks[-1]}"
    return None


def label_in_title(title: str) -> str | None:
    """The label in a process title such as sglang::scheduler_DP1_TP1_EP1."""
    if parts := _PARTS.search(title):
        return " ".join(re.findall(_PART, parts[0]))
    return None


@dataclass(frozen=True)
class RankLayout:
    """How the job's ranks are arranged, as far as that is known."""

    tp: int | None = None
    replicas: int | None = None
    pp: int = 1

    @property
    def size(self) -> int | None:
        if self.tp is None:
            return None
        return self.tp * (self.replicas or 1) * self.pp

    def global_rank(self, label: str | None) -> int | None:
        if not label:
            return None
        if label.startswith("rank "):
            return int(label.removeprefix("rank "))
        index = {name: int(n) for name, n in re.findall(r"([A-Z_]+)(\d+)", label)}
        dp, pp, tp = index.get("DP", 0), index.get("PP", 0), index.get("TP")
        # Under DP attention the TP index is global already, and never below the DP index.
        is_replica = (self.replicas or 1) > 1 or (self.replicas is None and (tp or 0) < dp)
        group = pp
        if is_replica:
            group += dp * self.pp
        width = 1 if tp is None else self.tp
        if group and not width:
            return None
        return group * (width or 0) + (tp or 0)
