"""Every difference between two attempts' conditions, with how likely it is to be a cause.

What seldom changes comes before the engine's commit, which changes on green nights too.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum

from harness.core.attempt_folders import NOT_RECORDED
from harness.core.change import Change, ChangeKind, Value
from harness.results.changes.conditions import (
    COMMUNICATORS_GIB,
    FREE_GIB,
    FREE_HOST_GIB,
    HELD_GIB,
    HOLDERS,
    IS_CUT_SHORT,
    KV_TOKENS,
    Conditions,
    Facts,
    Topic,
    is_among,
    knowledge,
)

# Less than these is noise. A host's free memory moves with whatever else runs there.
MIN_GIB = 0.25
MIN_HOST_GIB = 1.0
MIN_TOKEN_SHARE, MIN_HOST_TOKEN_SHARE = 0.01, 0.1


class Likelihood(IntEnum):
    HELD_MEMORY = 90
    RELEASE = 85
    PACKAGE = 80
    HARDWARE = 78
    MODEL = 76
    GIVEN_FLAG = 74
    VARIABLE = 72
    LESS_FREE_MEMORY = 68
    DEFAULT = 65
    COMMIT = 60
    HOST = 55
    OTHER_PACKAGE = 50
    DERIVED_FLAG = 48
    ADDED_OR_REMOVED = 45
    INDIRECT = 30
    EFFECT = 20
    UNRECORDED = 10


@dataclass(frozen=True)
class Difference:
    change: Change
    likelihood: Likelihood


@dataclass(frozen=True)
class ConditionPair:
    """Of one role, or of a launch that has none."""

    before: Conditions
    after: Conditions

    def differences(self) -> list[Difference]:
        inputs = [*self._model(), *self._driver(), *self._host(), *self._variables()]
        inputs += [*self._packages(), *self._given_flags()]
        is_explained = any(each.likelihood >= Likelihood.VARIABLE for each in inputs)
        held = list(self._held_memory())
        effects = [*self._resolved_flags(is_explained), *self._memory(is_explained or bool(held))]
        return [*held, *self._engine(), *inputs, *effects]

    def _pairs(self, topic: Topic, is_a_set: bool = False) -> Iterator[tuple[str, Value, Value]]:
        """In a set, a name that one side lacks is a difference. Elsewhere it is unknown there."""
        if topic in self.before and topic in self.after:
            before, after = self.before[topic], self.after[topic]
            for name in after | before:
                is_known = is_a_set or (name in before and name in after)
                if is_known and before.get(name) != after.get(name):
                    yield name, before.get(name), after.get(name)

    def _engine(self) -> Iterator[Difference]:
        pairs = {name: values for name, *values in self._pairs(Topic.ENGINE)}
        if versions := pairs.pop("version", None):
            # A build from source has the number of its commit in its version.
            old, new = (str(each).partition("+")[0].partition(".dev")[0] for each in versions)
            if old != new or "commit" not in pairs:
                likelihood = Likelihood.RELEASE if old != new else Likelihood.COMMIT
                yield _found("engine", ("version", versions[0], versions[1]), likelihood)
        for name, (before, after) in pairs.items():
            likelihood = Likelihood.COMMIT if name == "commit" else Likelihood.INDIRECT
            yield _found("engine", (name, before, after), likelihood)

    def _packages(self) -> Iterator[Difference]:
        for pair in self._pairs(Topic.PACKAGES, is_a_set=True):
            yield _found("package", pair, Likelihood.PACKAGE)
        for pair in self._pairs(Topic.OTHER_PACKAGES, is_a_set=True):
            likelihood = Likelihood.ADDED_OR_REMOVED if None in pair else Likelihood.OTHER_PACKAGE
            yield _found("package", pair, likelihood)

    def _driver(self) -> Iterator[Difference]:
        pairs = sorted(self._pairs(Topic.DRIVER), key=lambda pair: pair[0] != "version")
        return (_found("driver", pair, Likelihood.HARDWARE) for pair in pairs)

    def _host(self) -> Iterator[Difference]:
        for pair in self._pairs(Topic.HOST):
            likelihood = Likelihood.HOST
            if pair[0] == "node":
                likelihood = Likelihood.INDIRECT
            elif pair[0].lower().startswith("gpu"):
                likelihood = Likelihood.HARDWARE
            yield _found("host", pair, likelihood)

    def _held_memory(self) -> Iterator[Difference]:
        before, after = (side.get(Topic.HELD, {}) for side in (self.before, self.after))
        old_gib, new_gib = _number(before.get(HELD_GIB)), _number(after.get(HELD_GIB))
        if before and after and abs(new_gib - old_gib) > MIN_GIB:
            likelihood = Likelihood.HELD_MEMORY if new_gib > old_gib else Likelihood.EFFECT
            note = str(after.get(HOLDERS) or "")
            yield _found("host", (HELD_GIB, old_gib, new_gib), likelihood, note, "GiB")

    def _model(self) -> Iterator[Difference]:
        pairs = sorted(self._pairs(Topic.MODEL), key=lambda pair: pair[0] == "folder")
        for pair in pairs:
            if pair[0] != "folder" or len(pairs) == 1:  # else the others say why it moved
                yield _found("model", pair, Likelihood.MODEL)

    def _variables(self) -> Iterator[Difference]:
        indirect = tuple(knowledge()["indirect"]["variables"])
        for name, before, after in self._pairs(Topic.VARIABLES, is_a_set=True):
            is_unrecorded = NOT_RECORDED in (before, after)
            if is_unrecorded and None not in (before, after):  # it may well be the same
                continue
            likelihood = Likelihood.INDIRECT if is_among(name, indirect) else Likelihood.VARIABLE
            if is_unrecorded:
                likelihood = Likelihood.UNRECORDED
            yield _found("variable", (name, before, after), likelihood)

    def _given_flags(self) -> Iterator[Difference]:
        """With the values that SGLang made of them, where both logs have those."""
        old, new = (side.get(Topic.RESOLVED, {}) for side in (self.before, self.after))
        for name, before, after in self._pairs(Topic.GIVEN, is_a_set=True):
            if name in old and name in new:
                before, after = old[name], new[name]
            if before != after:
                note = "given to the server"
                yield _found("flag", (name, before, after), Likelihood.GIVEN_FLAG, note)

    def _resolved_flags(self, is_explained: bool) -> Iterator[Difference]:
        given = {name for name, _, _ in self._pairs(Topic.GIVEN, is_a_set=True)}
        knows_given = Topic.GIVEN in self.before and Topic.GIVEN in self.after
        old, new = (side.get(Topic.RESOLVED, {}) for side in (self.before, self.after))
        is_whole = not (old.get(IS_CUT_SHORT) or new.get(IS_CUT_SHORT))
        for pair in self._pairs(Topic.RESOLVED, is_a_set=is_whole):
            name, before, after = pair
            if name == IS_CUT_SHORT or (name in given and name in old and name in new):
                continue
            if name not in old or name not in new:
                if _is_on(before) or _is_on(after):
                    note = "a new flag" if name in new else "a flag that is gone"
                    yield _found("flag", pair, Likelihood.ADDED_OR_REMOVED, note)
            elif str(after).startswith("["):  # such as the batch sizes that follow from a maximum
                yield _found("flag", pair, Likelihood.INDIRECT)
            elif not knows_given:
                yield _found("flag", pair, Likelihood.GIVEN_FLAG)
            else:
                likelihood = Likelihood.DERIVED_FLAG if is_explained else Likelihood.DEFAULT
                yield _found("flag", pair, likelihood, "chosen by SGLang")

    def _memory(self, is_explained: bool) -> Iterator[Difference]:
        before, after = (side.get(Topic.MEMORY, {}) for side in (self.before, self.after))
        for pair in self._pairs(Topic.MEMORY):
            name, old, new = pair[0], _number(pair[1]), _number(pair[2])
            if abs(new - old) <= _noise(name, old, is_cpu=FREE_HOST_GIB in after):
                continue
            if not is_explained and _is_held_by_others(name, before, after):
                note = "another process may hold the rest"
                yield _found("memory", pair, Likelihood.LESS_FREE_MEMORY, note, "GiB")
            else:
                unit = "" if name == KV_TOKENS else "GiB"
                yield _found("memory", pair, Likelihood.EFFECT, unit=unit)


def _noise(name: str, value: float, is_cpu: bool) -> float:
    if name == KV_TOKENS:
        return value * (MIN_HOST_TOKEN_SHARE if is_cpu else MIN_TOKEN_SHARE)
    return MIN_HOST_GIB if is_cpu else MIN_GIB


def _is_held_by_others(name: str, before: Facts, after: Facts) -> bool:
    if name not in (FREE_GIB, FREE_HOST_GIB):
        return False
    old, new = (_number(s[name]) + _number(s.get(COMMUNICATORS_GIB)) for s in (before, after))
    return old - new > MIN_GIB


def _is_on(value: Value) -> bool:
    return bool(value) and value not in ("[]", "{}", "none", "null", "off")


def _number(value: Value) -> float:
    return value if isinstance(value, int | float) else 0


def _found(
    kind: ChangeKind,
    pair: tuple[str, Value, Value],
    likelihood: Likelihood,
    note: str = "",
    unit: str = "",
) -> Difference:
    name, before, after = pair
    change = Change(kind=kind, name=name, before=before, after=after, unit=unit, note=note)
    return Difference(change, likelihood)
