import json
from collections.abc import Mapping, Sequence
from xml.etree.ElementTree import Element, SubElement, tostring

import msgspec

from harness.core.memory_record import MEMORY_PROPERTY, LaunchMemory
from harness.core.records import METRIC_PREFIX, OPTION_PREFIX, Attempt, Result, Run
from harness.core.secrets import hide, hide_in_id, hide_within
from harness.core.usage import USAGE_PROPERTY
from harness.results.runs.leases import lease_records
from harness.results.runs.visible import visible

_TAGS = {
    "failed": "failure",
    "error": "error",
    **dict.fromkeys(("skipped", "not-run", "quarantined"), "skipped"),
}


def render_junit(run: Run) -> bytes:
    tags = [_TAGS.get(result.outcome) for result in run.results]
    totals = {
        "tests": str(len(tags)),
        "errors": str(tags.count("error")),
        "failures": str(tags.count("failure")),
        "skipped": str(tags.count("skipped")),
        "time": str(round(sum(result.seconds for result in run.results), 3)),
    }
    document = Element("testsuites", totals)
    facts = {"name": "moe-harness", "timestamp": visible(run.started_at)}
    suite = SubElement(document, "testsuite", facts | totals)
    _add_properties(suite, {"runner": run.runner, "mode": run.mode})
    _add_records(suite, MEMORY_PROPERTY, _memory_records(run))
    _add_records(suite, USAGE_PROPERTY, list(lease_records(run)))
    suite.extend(_case(result, run.attempts.get(result.attempt or "")) for result in run.results)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(document, "unicode")}'.encode()


def _memory_records(run: Run) -> list[LaunchMemory]:
    return [
        LaunchMemory(attempt.launch, attempt.mode, attempt.started_at, attempt.memory)
        for attempt in run.attempts.values()
        if attempt.memory and attempt.mode in ("real", "solo")
    ]


def _add_records(suite: Element, name: str, records: Sequence[object]) -> None:
    """On the suite, since one test may start several servers, and one server has many tests."""
    if records:
        # Filtered before it is JSON, which a mask could break, and in ASCII, which XML can hold.
        value = json.dumps(hide_within(msgspec.to_builtins(records)), separators=(",", ":"))
        SubElement(suite[0], "property", name=name, value=value)


def _case(result: Result, attempt: Attempt | None) -> Element:
    # Named as pytest names them: the file as a dotted path, then any classes.
    path, bracket, parameters = hide_in_id(result.id).partition("[")
    file, *names = path.split("::")
    if not names:
        names = ["server" if bracket else file.rpartition("/")[2]]
    names.insert(0, file.removesuffix(".py").replace("/", "."))
    name, classname = names[-1] + bracket + parameters, ".".join(names[:-1])
    case = Element(
        "testcase", name=visible(name), classname=visible(classname), time=str(result.seconds)
    )

    facts: dict[str, object] = {
        "id": result.id,
        "launch": result.launch,
        "evidence": result.attempt,
        "servers": "\n".join(result.servers) if len(result.servers) > 1 else None,
        "ci_url": result.url,
    }
    if attempt:
        facts |= {
            "variant": attempt.variant,
            "runner": attempt.runner,
            "mode": attempt.mode,
            "engine_version": attempt.engine_version,
            "machine": attempt.machine,
        }
        facts |= {f"{OPTION_PREFIX}{n}": word for n, word in enumerate(attempt.options)}
    if engine := result.engine:
        facts |= {"engine_folder": engine.folder, "engine_commit": engine.commit}
        facts["engine_version"] = facts.get("engine_version") or engine.version
    if attempt and attempt.commands:
        facts["mem_fraction_static"] = attempt.fraction.value
        facts["mem_fraction_source"] = attempt.fraction.source
    if attempt and attempt.solo:
        facts["solo"] = "; ".join(attempt.solo_account)
    if diagnosis := result.diagnosis:
        facts |= {"category": diagnosis.category, "fingerprint": diagnosis.fingerprint}
        facts |= {"role": diagnosis.role, "rank": diagnosis.rank}
        facts["advice"] = diagnosis.advice or None
    if result.flaky and result.outcome == "passed":
        facts["flaky"] = "true"
    facts |= {"outcome": result.outcome, "quarantine": result.quarantine}
    facts |= {"precedent": result.status_on_main}
    facts["changes"] = "\n".join(map(str, result.changes)) or None
    if result.links:
        facts |= {f"{name}_url": url for name, url in msgspec.structs.asdict(result.links).items()}
    metrics = result.metrics
    if attempt:
        metrics = attempt.metrics | metrics
    facts |= {METRIC_PREFIX + name: value for name, value in metrics.items()}
    _add_properties(case, facts)

    if tag := _TAGS.get(result.outcome):
        verdict = SubElement(case, tag, message=visible(hide(result.message)), type=result.outcome)
        verdict.text = visible(hide(result.details))
    if result.notes:
        SubElement(case, "system-out").text = visible(hide("\n".join(result.notes)))
    return case


def _add_properties(parent: Element, facts: Mapping[str, object]) -> None:
    properties = SubElement(parent, "properties")
    for name, value in hide_within({k: v for k, v in facts.items() if v is not None}).items():
        SubElement(properties, "property", name=visible(name), value=visible(str(value)))
