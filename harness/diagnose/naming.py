"""Name an error that has been found, by its words and by the place that raised it.

A name replaces the category, summary and advice of the signature that found the error, but not its
fingerprint. So a better name never parts a failure from its history or its quarantine.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from pathlib import Path

import msgspec

from harness.core.files import convert, read_toml
from harness.diagnose.events import ErrorEvent, announces_more
from harness.diagnose.signature import Signature, as_list
from harness.diagnose.tracebacks import Frame

# Code that only passes on what its caller got wrong.
_PLUMBING = re.compile(
    r"(^|/)(torch|numpy|einops|zmq|uvloop|tvm_ffi|_pytest)/|/python[\d.]+/(?!\w+-packages/)|^<|"
    r"\.px[di]$"
)
_PRODUCT = re.compile(r"/(sglang/(srt|kernels)|vllm|sgl_kernel|flashinfer|deep_ep|deep_gemm)/")
_ENGINE_ROOT = re.compile(r"/(?=sglang/(srt|kernels|jit_kernel|test)/|vllm/)")
_INSTALLED = re.compile(r"-packages/|/transformers_modules/")
_TEST = re.compile(r"/(tests?|benchmarks?|examples)/|^/vllm/tools/|(^|/)test_\w+\.py:")


class NameRule(msgspec.Struct, kw_only=True, forbid_unknown_fields=True, eq=False):
    """Every condition that is given must hold. Places are patterns for `path:function`."""

    id: str
    category: str
    source: str
    example: str | list[str]
    match: str | list[str] = []  # in the message
    raised_in: str = ""  # the innermost frame, plumbing aside
    innermost: str = ""  # the innermost frame of all
    under: str = ""  # any frame
    in_packages: bool = False  # not raised in the user's own code, if the log shows where
    without_frames: bool = False  # for an exception of the engine whose traceback is missing
    over: list[str] = []  # signatures whose errors it may rename, besides all `unknown` ones
    only_over: bool = False  # and not the `unknown` ones
    summary: str = ""
    advice: str | list[str] = ""
    also: str = ""  # another plausible cause
    explains_later_errors: bool = False
    is_aftermath: bool = False  # it is what a process says when another has gone
    is_transient: bool = False  # no failure, if the server went on


class _RuleFile(msgspec.Struct, forbid_unknown_fields=True):
    name: list[NameRule]


@dataclass(frozen=True)
class Name:
    rule: NameRule
    reason: str  # the line of the message that decided


@cache
def load_rules() -> list[NameRule]:
    files = sorted(Path(__file__).with_name("names").glob("*.toml"))
    return [rule for file in files for rule in convert(read_toml(file), _RuleFile, file).name]


def name_event(event: ErrorEvent, signature: Signature) -> Name | None:
    """By the first rule that fits. A project's own signature is never overruled."""
    if signature.is_own or signature.role == "observed" or _is_a_tests_check(event):
        return None
    return _name(replace(event, process="", label=None, time=None, lines=frozenset()), signature)


@lru_cache(maxsize=64)  # every rank reports the same error
def _name(event: ErrorEvent, signature: Signature) -> Name | None:
    # The lines below belong to a message for certain only if it is incomplete without them.
    texts = [event.message]
    if announces_more(event.message):
        texts += event.further
    is_open = signature.category == "unknown" and signature.role in ("error", "record")
    for rule in load_rules():
        may_rename = signature.id in rule.over or (is_open and not rule.only_over)
        if rule.is_transient and event.was_answered_500:
            continue
        if not may_rename or not _fits_place(rule, event):
            continue
        if not rule.match:
            return Name(rule, event.message)
        for text in texts:
            if any(re.search(pattern, text) for pattern in as_list(rule.match)):
                return Name(rule, text)
    return None


def own_frame(frames: Sequence[Frame]) -> Frame | None:
    """The innermost frame of the program that raised the error."""
    return next((frame for frame in frames if not _PLUMBING.search(frame.path)), None)


def is_product_code(frame: Frame) -> bool:
    """The engine or a kernel library, and not a test of them."""
    return bool(_PRODUCT.search(_place(frame)) and not _TEST.search(_place(frame)))


def _is_a_tests_check(event: ErrorEvent) -> bool:
    """Its words are those of the values that it compared."""
    if frame := own_frame(event.frames):
        return event.message.startswith("AssertionError") and bool(_TEST.search(_place(frame)))
    return bool(re.match(r"(AssertionError|Exception): assert ", event.message))


def _fits_place(rule: NameRule, event: ErrorEvent) -> bool:
    frames = event.frames
    own = own_frame(frames)
    if rule.without_frames:
        return event.is_from_engine and not own
    if rule.in_packages and own and not (_INSTALLED.search(own.path) or is_product_code(own)):
        return False
    if rule.innermost and not (frames and re.search(rule.innermost, _place(frames[0]))):
        return False
    place = _place(own) if own else ""
    if rule.raised_in and (_TEST.search(place) or not re.search(rule.raised_in, place)):
        return False
    return not rule.under or any(re.search(rule.under, _place(frame)) for frame in frames)


def _place(frame: Frame) -> str:
    """A folder above the package decides nothing."""
    path = f"/{frame.path.rpartition('-packages/')[2]}"
    start = max((root.start() for root in _ENGINE_ROOT.finditer(path)), default=0)
    return f"{path[start:]}:{frame.function}"
