"""From the cause and the other hits to one diagnosis. A pure function."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from harness.core.records import Diagnosis
from harness.diagnose.advice import advice_for
from harness.diagnose.argument_dump import layout_in, parse_dump
from harness.diagnose.blame import blame, reporters
from harness.diagnose.cause import Cause
from harness.diagnose.facts import Fact, derive_facts, fill
from harness.diagnose.hits import Hit
from harness.diagnose.ranks import RankLayout
from harness.diagnose.signature import as_list
from harness.diagnose.summary import summarise

MAX_SUPPORTING_LINES = 4

MEMORY_CATEGORIES = ("gpu-oom", "kv-pool-too-small", "gpu-busy")
# What varies between two occurrences of one fault: folders, ids, addresses and numbers.
_INCIDENTAL = re.compile(r"(?:/[\w.+@-]+)+/|\b0x[0-9a-fA-F]+|\b[0-9a-f-]{8,}\b|\d+(?:\.\d+)*")


def explain(found: Cause, hits: Sequence[Hit], layout: RankLayout, launch: bytes) -> Diagnosis:
    cause, signature = found.hit, found.hit.signature
    label, proof = blame(cause, hits, layout)
    is_only_rank = layout.size == 1 and cause.event.ended_a_rank
    if not label and signature.blames == "reporter" and is_only_rank:
        label = "TP0"  # SGLang labels no line of its only rank
    support = [
        hit
        for hit in hits
        if hit.signature.role == "support" and hit.signature.category == cause.category
    ]
    support = list({hit.signature: hit for hit in reversed(support)}.values())[::-1]
    facts = _facts(cause, launch)
    rule = cause.name.rule if cause.name else signature
    sentences = [fill(text, facts) for text in as_list(rule.advice)]
    sentences += [fill(text, h.facts) for h in support for text in as_list(h.signature.advice)]
    advice = list(filter(None, sentences))
    if not signature.is_own and signature.role != "observed":
        advice = advice_for(cause.event, launch, advice)
    quotes = [hit.quote for hit in (cause, proof, *support[:MAX_SUPPORTING_LINES]) if hit]
    return Diagnosis(
        category=cause.category,
        signature=signature.id,
        summary=summarise(cause, facts),
        rank=layout.global_rank(label),
        rank_label=label,
        reported_by=[other for other in reporters(hits) if other != label],
        facts={name: value for name, value in facts.items() if "culprit" not in name},
        fingerprint=fingerprint(cause),
        advice=" ".join(advice),
        retryable=signature.retry,
        evidence=list(dict.fromkeys(quotes)),
        notes=list(_doubts(found)),
    )


def _doubts(found: Cause) -> Iterator[str]:
    if found.hit.name and found.hit.name.rule.also:
        yield f"Another possible cause: {found.hit.name.rule.also}"
    if rival := found.rival:
        where = f"{Path(rival.quote.source).name}:{rival.quote.line}"
        error = f"{rival.category} at {where}: {summarise(rival, rival.facts)}"
        if rival.was_survived:
            yield f"The server outlived an earlier error, which may still matter. It is {error}"
        elif found.is_rival_later:
            yield f"A later error is probably a consequence. It is {error}"
        else:
            yield f"Another possible cause is {error}"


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
