"""Literal texts, one of which every match of a pattern must contain.

Hyperscan looks for literals several times faster than for the patterns themselves.
"""

import itertools
import math
import re
from collections.abc import Iterator
from functools import cache

# A private API, since `re` has no public parser and Hyperscan's own prefilter is half as fast.
from re import _parser as parser  # type: ignore[attr-defined]
from typing import Any

MAX_CHOICES = 32
# Past this length a keyword is rare enough, and fewer are better than longer.
RARE_LENGTH = 14


@cache
def keywords_of(pattern: str) -> frozenset[str]:
    """Holds an empty text if the pattern can match without any literal."""
    return frozenset(_required(parser.parse(pattern)))


@cache
def is_caseless(pattern: str) -> bool:
    return bool(re.search(r"\(\?[a-z]*i", pattern))


def may_match(pattern: str, text: str) -> bool:
    """Far quicker than a search that fails."""
    return any(keyword in text for keyword in keywords_of(pattern)) or is_caseless(pattern)


def _required(sequence: Any) -> set[str]:
    options, run = [{""}], {""}
    for kind, value in _ungrouped(sequence):
        if (exact := _exact(kind, value)) and len(run) * len(exact) <= MAX_CHOICES:
            run = {start + end for start in run for end in exact}
        else:
            run = exact or {""}
        options.append(run)
        if kind is parser.BRANCH:
            options.append(set().union(*map(_required, value[1])))
        elif kind in (parser.MAX_REPEAT, parser.MIN_REPEAT) and value[0] > 0:
            options.append(_required(value[-1]))
    return max(options, key=_rarity)


def _ungrouped(sequence: Any) -> Iterator[tuple[Any, Any]]:
    for kind, value in sequence:
        if kind is parser.SUBPATTERN:
            yield from _ungrouped(value[-1])
        else:
            yield kind, value


def _rarity(keywords: set[str]) -> tuple[int, int, int]:
    shortest = min(map(len, keywords))
    return min(shortest, RARE_LENGTH), -len(keywords), shortest


def _exact(kind: Any, value: Any) -> set[str] | None:
    """All the texts that one element can match, if they are few."""
    if kind is parser.LITERAL:
        return {chr(value)}
    if kind is parser.IN and all(member is parser.LITERAL for member, _ in value):
        return {chr(code) for _, code in value}
    if kind is parser.SUBPATTERN:
        branches = [value[-1]]
    elif kind is parser.BRANCH:
        branches = value[1]
    elif kind is parser.MAX_REPEAT and value[:2] == (0, 1):
        branches = [[], value[-1]]
    else:
        return None
    texts: set[str] = set()
    for branch in branches:
        parts = [_exact(*element) or set() for element in branch]
        if not all(parts) or math.prod(map(len, parts)) > MAX_CHOICES:
            return None
        texts.update(map("".join, itertools.product(*parts)))
    return texts
