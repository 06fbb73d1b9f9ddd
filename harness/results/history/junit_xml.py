"""Read the cases of any tool's JUnit file. A misspelt name must never make a failure a pass."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from harness.core.errors import InputError
from harness.core.files import read_bytes
from harness.core.memory_record import MEMORY_PROPERTY
from harness.core.records import METRIC_PREFIX
from harness.core.typos import check_spelling
from harness.core.usage import USAGE_PROPERTY
from harness.results.history.records import Status

MAX_JUNIT_MIB = 256
_SUITES = ("testsuites", "testsuite")
_OF_SUITES = ("runner", "mode", "ci_url", MEMORY_PROPERTY, USAGE_PROPERTY)
# What the history reads. JUnit has no one schema, so any other name is passed over.
_TAGS = (*_SUITES, "testcase", "failure", "error", "skipped", "properties", "property")
_ATTRIBUTES = ("classname", "name", "time", "timestamp", "message", "value", "status")

# A case's `status` or `result`, as GoogleTest, CTest and others write them.
_STATUSES = {
    **dict.fromkeys(("run", "completed", "passed", "pass", "ok"), Status.PASSED),
    **dict.fromkeys(("success", "successful", "succeeded"), Status.PASSED),
    **dict.fromkeys(("failed", "fail", "failure", "error", "timeout", "crashed"), Status.FAILED),
    **dict.fromkeys(("notrun", "disabled", "skipped", "skip", "suppressed"), Status.SKIPPED),
    **dict.fromkeys(("pending", "ignored", "untested", "filtered"), Status.SKIPPED),
    **dict.fromkeys(("interrupted", "aborted", "cancelled", "canceled"), Status.ERROR),
}

Case = tuple[Element, dict[str, str]]


def read_cases(path: Path) -> list[Case]:
    """Each with its properties, and with the time and the shared ones of its suites."""
    data = read_bytes(path, MAX_JUNIT_MIB)
    encoding = json.detect_encoding(data)
    try:
        # An editor that saves as UTF-16 leaves the declaration as it was. Other files follow it.
        root = ElementTree.fromstring(data if "utf-8" in encoding else data.decode(encoding))
        _normalise(root, path)
        if root.tag not in _SUITES:
            raise InputError(f"{path}: not JUnit: it begins with <{root.tag}>, not <testsuites>")
        return list(_cases(root, {}, path))
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise InputError(f"{path}: not valid XML: {error}") from None
    except RecursionError:
        raise InputError(f"{path}: its suites are nested too deeply") from None


def stated_status(case: Element) -> Status:
    """The status in the case's attributes. A child such as <failure> overrules it."""
    words = (case.get(key, "").strip() for key in ("status", "result", "outcome"))
    for word in filter(None, words):
        if (status := _STATUSES.get(re.sub(r"[\W_]", "", word.lower()))) is None:
            raise InputError(f"{case.get('name')}: cannot tell whether {word!r} is a pass")
        if status != Status.PASSED:
            return status
    return Status.PASSED


def _normalise(root: Element, path: Path) -> None:
    """Put tags and attribute names in lower case, and drop namespaces."""
    shapes = set()
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
        element.attrib = {name.lower(): value for name, value in element.items()}
        shapes.add((element.tag, *element.attrib))
    for tag, *attributes in sorted(shapes):
        check_spelling([tag], _TAGS, path)
        if tag in _TAGS:
            check_spelling(attributes, _ATTRIBUTES, path)


def _cases(node: Element, outer: dict[str, str], path: Path) -> Iterator[Case]:
    own = {_key(p, path): p.get("value", p.text or "") for p in node.findall("properties/*")}
    if node.tag == "testcase":
        yield node, outer | own
        return
    shared: dict[str, str] = {key: own[key] for key in _OF_SUITES if key in own}
    if stamp := node.get("timestamp"):
        shared["timestamp"] = stamp
    if faults := [child for child in node if child.tag in ("failure", "error")]:  # the suite's own
        whole = Element("testcase", name=node.get("name") or node.tag)
        whole.extend(faults)
        yield whole, outer | shared
    elif _hides_failures(node):
        whole = Element("testcase", name=node.get("name") or node.tag)
        SubElement(whole, "failure", message="the suite counts failures that no case shows")
        yield whole, outer | shared
    for child in node:
        if child.tag in (*_SUITES, "testcase"):
            yield from _cases(child, outer | shared, path)


def _hides_failures(suite: Element) -> bool:
    def counts_some(node: Element) -> bool:
        return any(node.get(key, "").strip("0 .") for key in ("failures", "errors"))

    def shows_one(node: Element) -> bool:
        is_fault = node.tag in ("failure", "error")
        if node.tag == "testcase":
            is_fault = stated_status(node) in (Status.FAILED, Status.ERROR)
        return is_fault or (node is not suite and counts_some(node))

    return counts_some(suite) and not any(map(shows_one, suite.iter()))


def _key(property: Element, path: Path) -> str:
    """A metric's own name keeps its case."""
    prefix, colon, name = property.get("name", "").partition(":")
    if colon:
        check_spelling([prefix.lower() + colon], [METRIC_PREFIX], path)
    return prefix.lower() + colon + name
