"""The conditions that an attempt ran under, without what differs at every start."""

import re
from collections.abc import Collection, Mapping
from enum import StrEnum
from fnmatch import translate
from functools import cache
from pathlib import Path
from typing import Any

from harness.core.change import Value
from harness.core.files import read_toml

Facts = dict[str, Value]
# By topic, or by "ROLE/TOPIC" where there are several servers. Nothing is known of an absent topic.
Conditions = dict[str, Facts]


class Topic(StrEnum):
    """The history stores these values."""

    ENGINE = "engine"
    PACKAGES = "packages"  # that the engine's speed and results are known to depend on
    OTHER_PACKAGES = "other packages"
    DRIVER = "driver"
    HOST = "host"
    HELD = "held memory"
    MODEL = "model"
    GIVEN = "given flags"
    RESOLVED = "resolved flags"
    VARIABLES = "variables"
    MEMORY = "memory"


OF_EACH_SERVER = (Topic.GIVEN, Topic.RESOLVED, Topic.VARIABLES, Topic.MEMORY)

HELD_GIB, HOLDERS = "memory held by other processes", "holders"
FREE_GIB = "free before the weights"
FREE_HOST_GIB = "free on the host before the weights"
COMMUNICATORS_GIB, KV_TOKENS = "communicators", "KV tokens"
TOKENIZER = "tokenizer"  # if it is not the model's own
IS_CUT_SHORT = "is cut short"  # among the resolved flags


def of_role(role: str, conditions: Conditions, topics: Collection[Topic]) -> Conditions:
    return {f"{role}/{topic}": conditions[topic] for topic in topics if topic in conditions}


def by_role(conditions: Conditions) -> dict[str, Conditions]:
    """The launch as a whole has the role ""."""
    roles: dict[str, Conditions] = {}
    for key, facts in conditions.items():
        role, _, topic = key.rpartition("/")
        roles.setdefault(role, {})[topic] = facts
    return roles


def without_incidentals(facts: Mapping[str, Value], kind: str) -> Facts:
    patterns = tuple(knowledge()["incidental"][kind])
    return {name: value for name, value in facts.items() if not is_among(name, patterns)}


def is_among(name: str, patterns: tuple[str, ...]) -> bool:
    return bool(_compiled(patterns).match(name))


@cache
def knowledge() -> dict[str, Any]:
    return read_toml(Path(__file__).with_name("causes.toml"))


@cache
def _compiled(patterns: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(map(translate, patterns)) or "(?!)")
