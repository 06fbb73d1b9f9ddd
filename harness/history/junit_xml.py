"""The cases of a JUnit file, whoever wrote it. Nothing misspelt may read as a pass."""

from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from harness.spec.errors import InputError, misspelling_of
from harness.spec.files import read_bytes
from harness.spec.records import METRIC_PREFIX

MAX_JUNIT_MIB = 256
_SUITES = ("testsuites", "testsuite")
# What the history reads. JUnit has no one schema, so any other name is passed over.
_TAGS = (*_SUITES, "testcase", "failure", "error", "skipped", "properties", "property")
_ATTRIBUTES = ("classname", "name", "time", "timestamp", "message", "value")

Case = tuple[Element, dict[str, str]]


def read_cases(path: Path) -> list[Case]:
    """Each with its properties, and with the time, runner and mode of the suites around it."""
    data = read_bytes(path, MAX_JUNIT_MIB)
    try:
        root = ElementTree.fromstring(data)
        _normalise(root)
        if root.tag not in _SUITES:
            raise InputError(f"not JUnit: it begins with <{root.tag}>, not <testsuites>")
        return list(_cases(root, {}))
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise InputError(f"{path}: not valid XML: {error}") from None
    except RecursionError:
        raise InputError(f"{path}: its suites are nested too deeply") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _normalise(root: Element) -> None:
    """To lower case, and without any namespace."""
    tags, attributes = set[str](), set[str]()
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
        element.attrib = {name.lower(): value for name, value in element.items()}
        tags.add(element.tag)
        attributes.update(element.attrib if element.tag in _TAGS else ())
    for kind, found, known in (("element", tags, _TAGS), ("attribute", attributes, _ATTRIBUTES)):
        for name in sorted(found):
            if meant := misspelling_of(name, known):
                raise InputError(f"unknown {kind} {name}; did you mean {meant}?")


def _cases(node: Element, outer: dict[str, str]) -> Iterator[Case]:
    own = {_key(p): p.get("value", p.text or "") for p in node.findall("properties/*")}
    if node.tag == "testcase":
        yield node, outer | own
        return
    shared: dict[str, str] = {key: own[key] for key in ("runner", "mode") if key in own}
    shared |= {"timestamp": stamp} if (stamp := node.get("timestamp")) else {}
    for child in node:
        if child.tag in (*_SUITES, "testcase"):
            yield from _cases(child, outer | shared)


def _key(property: Element) -> str:
    """A metric's own name keeps its case."""
    prefix, colon, name = property.get("name", "").partition(":")
    if colon and misspelling_of(prefix := prefix.lower(), [METRIC_PREFIX[:-1]]):
        raise InputError(f"unknown property {prefix}:{name}; did you mean {METRIC_PREFIX}{name}?")
    return prefix.lower() + colon + name
