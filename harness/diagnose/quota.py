"""Limits on how much of a flood of errors is parsed and kept."""

from collections import Counter
from collections.abc import Iterable

from harness.diagnose.hits import Hit
from harness.diagnose.signature import Signature

# Enough for a hit from every rank of a large job.
MAX_HITS_PER_SIGNATURE = 512
MAX_GLANCES = 1024
# Past that limit, this many more are read after a crash, and after the last sign of progress.
SPARE_HITS = 16
# From this many useless finds on, it pays to compile the keywords again without a signature's.
FLOOD = 40_000


class Quota:
    """All counts are by signature. `kept` may be shared, to bound several logs' memory together."""

    def __init__(self, kept: Counter[str]) -> None:
        self.kept = kept
        self.looks = Counter[str]()  # at tracebacks, which often give no hit
        self.glances = Counter[str]()  # at records, which take less time
        self.repeats = Counter[str]()  # of a rank's complaint, when the cause is already known
        self.skips = Counter[str]()  # keywords that were found for nothing

    def has_room(self, signature: Signature) -> bool:
        name = signature.id
        used = max(self.kept.get(name, 0) + self.repeats.get(name, 0), self.looks.get(name, 0))
        return used < MAX_HITS_PER_SIGNATURE and self.glances.get(name, 0) < MAX_GLANCES

    def floods(self, signature: Signature) -> bool:
        return self.skips[signature.id] > FLOOD

    def release(self, hits: Iterable[Hit]) -> None:
        for hit in hits:
            self.kept[hit.signature.id] -= 1
        self.forget_looks()

    def forget_looks(self) -> None:
        self.looks.clear()
        self.glances.clear()

    def make_room(self, hits: list[Hit], start: int) -> None:
        """Drop the newest errors that the server outlived, lest they hide the one that ends it."""
        limit = MAX_HITS_PER_SIGNATURE - SPARE_HITS
        for name, looks in self.looks.items():
            self.looks[name] = min(looks, limit)
        for name, glances in self.glances.items():
            self.glances[name] = min(glances, MAX_GLANCES - SPARE_HITS)
        for index in reversed(range(start, len(hits))):
            if hits[index].was_survived and self.kept[hits[index].signature.id] > limit:
                self.kept[hits.pop(index).signature.id] -= 1
