"""From hits to one diagnosis. A pure function."""

import hashlib
import re
from collections.abc import Sequence

from harness.core.records import Diagnosis
from harness.diagnose.argument_dump import layout_in, parse_dump
from harness.diagnose.blame import blame, named_culprit, reporters
from harness.diagnose.facts import Fact, derive_facts, fill
from harness.diagnose.hits import Hit
from harness.diagnose.ranks import RankLayout
from harness.diagnose.signature import STRENGTH, as_list

MAX_SUPPORTING_LINES = 4

MEMORY_CATEGORIES = ("gpu-oom", "kv-pool-too-small", "gpu-busy")
# What varies between two occurrences of one fault: folders, ids, addresses and numbers.
_INCIDENTAL = re.compile(r"(?:/[\w.+@-]+)+/|\b0x[0-9a-fA-F]+|\b[0-9a-f-]{8,}\b|\d+(?:\.\d+)*")


def root_cause(logs: Sequence[Sequence[Hit]], layout: RankLayout) -> Hit | None:
    """The strongest hit; among equals, the earliest."""
    everything = [hit for hits in logs for hit in hits]
    bystanders = {layout.global_rank(label) for label in reporters(everything)} - {None}
    firsts: list[tuple[int, Hit]] = []
    for hits in logs:
        ranked, has_error = [], False
        for hit in (hit for hit in hits if hit.signature.role in STRENGTH):
            has_error |= hit.signature.role == "error"
            is_bystander = hit.signature.role == "death" and (
                layout.global_rank(named_culprit(hit, hits)) in bystanders
            )
            if not is_bystander:
                ranked.append((_strength(hit, has_error), hit))
        if ranked:
            strength, first = min(ranked, key=lambda entry: entry[0])
            # One line can fit two signatures. The narrower is listed first.
            same_line = (h for s, h in ranked if (s, h.quote.line) == (strength, first.quote.line))
            firsts.append((strength, min(same_line, key=lambda hit: hit.signature.order)))
    if not firsts:
        return None
    best = [hit for strength, hit in firsts if strength == min(s for s, _ in firsts)]
    if all(hit.time for hit in best):
        return min(best, key=lambda hit: hit.time or "")
    return best[0]


def _strength(hit: Hit, follows_an_error: bool) -> int:
    role = hit.signature.role
    # A rank that dies makes the others time out, and the other way round: the earlier wins.
    if (role == "error" and hit.ended_a_rank) or (role == "death" and not follows_an_error):
        return STRENGTH["timeout"]
    return STRENGTH[role]


def explain(cause: Hit, hits: Sequence[Hit], layout: RankLayout, launch: bytes) -> Diagnosis:
    signature = cause.signature
    label, proof = blame(cause, hits, layout)
    if not label and signature.blames == "reporter" and layout.size == 1 and cause.ended_a_rank:
        label = "TP0"  # SGLang labels no line of its only rank
    support = [
        hit
        for hit in hits
        if hit.signature.role == "support" and hit.signature.category == signature.category
    ]
    support = list({hit.signature: hit for hit in reversed(support)}.values())[::-1]
    facts = _facts(cause, launch)
    sentences = [fill(text, facts) for text in as_list(signature.advice)]
    sentences += [fill(text, h.facts) for h in support for text in as_list(h.signature.advice)]
    summaries = (fill(text, facts) for text in as_list(signature.summary))
    quotes = [hit.quote for hit in (cause, proof, *support[:MAX_SUPPORTING_LINES]) if hit]
    return Diagnosis(
        category=signature.category,
        signature=signature.id,
        summary=next(filter(None, summaries), cause.quote.text),
        rank=layout.global_rank(label),
        rank_label=label,
        reported_by=[other for other in reporters(hits) if other != label],
        facts={name: value for name, value in facts.items() if "culprit" not in name},
        fingerprint=fingerprint(cause),
        advice=" ".join(filter(None, sentences)),
        retryable=signature.retry,
        evidence=list(dict.fromkeys(quotes)),
    )


def fingerprint(cause: Hit) -> str:
    signature, detail = cause.signature, str(cause.facts.get("detail", ""))
    site = cause.site if signature.site else None
    return fingerprint_of(signature.category, signature.id, detail, site)


def fingerprint_of(category: str, signature: str, detail: str, site: str | None = None) -> str:
    # A short detail is a name, whose digits mean something: Xid 79, mlx5.
    if " " in detail or "/" in detail:
        detail = _INCIDENTAL.sub("#", detail)
    parts = (category, signature, detail, site)
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


def layout_of(launch: bytes) -> RankLayout:
    return layout_in(parse_dump(launch))


def _facts(cause: Hit, launch: bytes) -> dict[str, Fact]:
    facts = dict(cause.facts)
    fraction = parse_dump(launch).get("mem_fraction_static")
    if cause.signature.category in MEMORY_CATEGORIES and isinstance(fraction, float):
        facts.setdefault("mem_fraction_static", fraction)
    if cause.site and cause.signature.site:
        facts["site"] = cause.site
    return facts | derive_facts(facts)
