"""What differs between two runs, attempts or logs, as data and as text."""

from collections import Counter
from collections.abc import Iterator, Sequence

import msgspec

from harness.core.change import Change
from harness.core.tables import format_metric, table
from harness.core.wrapping import wrap
from harness.results.changes.ranking import Symptom, scored_changes
from harness.results.report.diff_inputs import DiffSide, Pairs

IN_A_NEW_FAILURE = 5  # added to the score of a change
MAX_SHOWN_OF_A_KIND = 12
MAX_SHOWN_METRICS = 12


class MetricChange(msgspec.Struct, kw_only=True):
    name: str
    test: str | None  # a test's id, or a launch's
    before: float
    after: float
    ratio: float | None


class NewFailure(msgspec.Struct):
    launch: str
    category: str


class Diff(msgspec.Struct):
    changes: list[Change]
    metrics: list[MetricChange]
    failures: list[NewFailure]
    notes: list[str]


def diff_of(pairs: Pairs) -> Diff:
    scored, metrics, failures = [], list[MetricChange](), []
    for before, after in pairs.sides:
        is_new = after.fingerprint not in (None, before.fingerprint)
        if is_new and after.diagnosis:
            failures.append(NewFailure(after.name, after.diagnosis.category))
        symptom = Symptom.of(after.diagnosis)
        for score, change in scored_changes(before.conditions, after.conditions, symptom):
            change.launches = [after.name] if len(pairs.sides) > 1 else []
            scored.append((score + IN_A_NEW_FAILURE * is_new, change))
        metrics += _metrics(before, after)
    changes = _each_once([change for _, change in sorted(scored, key=lambda pair: -pair[0])])
    metrics.sort(key=lambda metric: -_distance(metric))
    return Diff(changes, metrics, failures, pairs.notes)


def describe_diff(diff: Diff, launches: int) -> str:
    failures = [f"newly failing: {each.launch} ({each.category})" for each in diff.failures]
    blocks = [failures, list(_change_lines(diff.changes, launches)), _metric_lines(diff.metrics)]
    blocks.append([line for note in diff.notes for line in wrap(f"note: {note}")])
    return "\n\n".join("\n".join(lines) for lines in blocks if lines)


def _metrics(before: DiffSide, after: DiffSide) -> Iterator[MetricChange]:
    old = {_within_launch(key, before): value for key, value in before.metrics.items()}
    for (test, name), value in after.metrics.items():
        if (was := old.get(_within_launch((test, name), after))) is not None:
            ratio = round(value / was, 4) if was else None
            yield MetricChange(name=name, test=test, before=was, after=value, ratio=ratio)


def _within_launch(key: tuple[str | None, str], side: DiffSide) -> tuple[str, str]:
    """So that two variants of a file can be compared too."""
    test, name = key
    variant = side.name.partition(".py[")[2].removesuffix("]")
    return (test or "").partition("::")[2].replace(variant, "", 1), name


def _distance(metric: MetricChange) -> float:
    return abs(metric.after - metric.before) / (max(abs(metric.before), abs(metric.after)) or 1)


def _each_once(changes: Sequence[Change]) -> list[Change]:
    found: dict[object, Change] = {}
    for change in changes:
        key = change.kind, change.name, change.role, change.before, change.after
        if (first := found.setdefault(key, change)) is not change:
            first.launches += change.launches
    return list(found.values())


def _change_lines(changes: Sequence[Change], launches: int) -> Iterator[str]:
    yield "what changed, the likeliest cause first:" if changes else "no change"
    counts = Counter[str]()
    for change in changes:
        counts[change.kind] += 1
        if counts[change.kind] > MAX_SHOWN_OF_A_KIND:
            continue
        yield from wrap(f"  {change}")
        if 0 < len(change.launches) < launches:
            others = len(change.launches) - 1
            yield f"      in {change.launches[0]}" + (f" and {others} more" if others else "")
    for kind, count in counts.items():
        if count > MAX_SHOWN_OF_A_KIND:
            yield f"  and {count - MAX_SHOWN_OF_A_KIND} more of the kind {kind}; --json has all"


def _metric_lines(metrics: Sequence[MetricChange]) -> list[str]:
    moved = [metric for metric in metrics if metric.before != metric.after]
    if not moved:
        return []
    by_test: dict[str | None, list[list[str]]] = {}
    for metric in moved[:MAX_SHOWN_METRICS]:
        change = f"{metric.ratio - 1:+.1%}" if metric.ratio and metric.before > 0 else ""
        row = [metric.name, format_metric(metric.before), format_metric(metric.after), change]
        by_test.setdefault(metric.test, []).append(row)
    lines = ["metrics, from one run each; `compare` tells a slowdown from noise:"]
    rows = [row for group in by_test.values() for row in group]
    heading, rule, *body = table(("metric", "before", "after", "change"), rows).splitlines()
    lines += [f"    {heading}", f"    {rule}"]
    for test, group in by_test.items():
        lines += [f"  {test}"] if test else []
        lines += [f"    {body.pop(0)}" for _ in group]
    if left_out := len(moved[MAX_SHOWN_METRICS:]):
        lines.append(f"  and {left_out} that moved less; --json has all")
    return lines
