"""The cause in one line: what it means, the error's own message, and where it was raised."""

import re
from collections.abc import Mapping

from harness.core.secrets import hide
from harness.diagnose.events import announces_more
from harness.diagnose.facts import Fact, fill
from harness.diagnose.hits import Hit
from harness.diagnose.naming import own_frame
from harness.diagnose.signature import as_list

MAX_REASON = 400


def summarise(hit: Hit, facts: Mapping[str, Fact]) -> str:
    signature = hit.signature
    templates = as_list(signature.summary)
    if hit.name and hit.name.rule.summary:
        templates = [hit.name.rule.summary]
    template = next((text for text in templates if fill(text, facts)), "")
    meaning = fill(template, facts) or ""
    if signature.is_own or signature.role == "observed":
        return meaning or hit.quote.text
    reason = _reason(hit)
    if template == "{detail}" or template.endswith(": {detail}"):
        meaning = fill(template.removesuffix("{detail}").removesuffix(": "), facts) or ""
    elif "_gib}" in template:  # the rest of the message holds the same numbers
        reason = re.split(r"(?<=B)\. (?=[A-Z])", reason)[0]
    if len(reason) > MAX_REASON:
        reason = f"{reason[:MAX_REASON]}..."
    summary = ": ".join(filter(None, (meaning, reason))) + _place(hit, reason)
    last = hit.event.raised_from_it
    if signature.category == "unknown" and last and reason.partition(": ")[2] not in last:
        summary += f", which led to {last[:MAX_REASON]}"
    return hide(summary)


def _reason(hit: Hit) -> str:
    event = hit.event
    if event.is_cut_short:
        return "the log ends within a traceback"
    if hit.category == "jit-compile" and event.compiler_error:
        return event.compiler_error
    if hit.name and hit.name.reason != event.message:
        return hit.name.reason
    if announces_more(event.message):
        errors = [text for text in event.further if re.match(r"\w+(Error|Exception)\b", text)]
        return " ".join([event.message, *(errors[-1:] or event.further[:2])])
    if event.statement.startswith("assert"):
        return f"{event.message}, at `{event.statement}`"
    return str(hit.facts.get("reason", event.message))


def _place(hit: Hit, reason: str) -> str:
    frames = hit.event.frames
    if not frames or (not frames[0].function and str(frames[0]) in reason):
        return ""
    if (own := own_frame(frames)) and own != frames[0]:
        return f" ({frames[0]}, from {own})"
    return f" ({frames[0]})"
