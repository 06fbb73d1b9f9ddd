"""The settings that SGLang prints as it starts: `server_args=ServerArgs(...)`, later a dict."""

import re
from collections.abc import Mapping

from harness.diagnose.ranks import RankLayout

Setting = str | int | float | bool | None

# Read pair by pair: the whole is not always valid Python, and may be cut short.
_PAIR = re.compile(
    r"(?:[({]|, ?)'?(\w+)(?:=|': ?)"
    r"""('[^']*'|"[^"]*"|-?\d{1,18}(?:\.\d+)?(?:e-?\d+)?|True|False|None)(?=[,)}])"""
)
_DECODE_GRAPH_BATCH = re.compile(r"decode(?:=|': )[^(){}]*[({][^(){}]*?max_bs(?:=|': )(\d{1,9})")
_TOKEN = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[][(){},]|[^][(){},'"]+""")
_NAMED = re.compile(r"""\s*(?:(\w+)=|['"]([^'"]+)['"]: ?)(.*)""", re.DOTALL)
_SCALAR = re.compile(r"""'[^']*'|"[^"]*"|-?\d{1,18}(\.\d+)?(e-?\d{1,2})?|True|False|None""")
_MAX_DEPTH = 4
_SNAPSHOT = re.compile(r"models--([\w.-]+?)--([\w.-]+)/snapshots/(\w+)")
_WORDS = {"True": True, "False": False, "None": None}


def parse_dump(launch: bytes) -> dict[str, Setting]:
    text = launch.decode(errors="replace")
    # Up to the next line of the log proper, in case the dump was wrapped.
    text = re.split(r"(?<=[)}])\n", text.partition("server_args=")[2], maxsplit=1)[0]
    text = text.replace("\n", "")
    settings: dict[str, Setting] = {}
    for name, value in _PAIR.findall(text):
        settings.setdefault(name, _value(value))
    if batch := _DECODE_GRAPH_BATCH.search(text):
        settings["cuda_graph_max_bs_decode"] = int(batch[1])
    return settings


def every_setting(dump: str) -> tuple[dict[str, Setting], bool]:
    """With lists as text and nested settings as `outer.inner`, and whether the dump is whole."""
    return _settings_in(dump.partition("server_args=")[2], depth=0)


def _settings_in(text: str, depth: int) -> tuple[dict[str, Setting], bool]:
    settings: dict[str, Setting] = {}
    items, is_whole = _items_in(text)
    for named in filter(None, map(_NAMED.match, items)):
        name, value = named[1] or named[2], named[3].strip()
        may_nest = depth < _MAX_DEPTH and not value.startswith("[")
        if _SCALAR.fullmatch(value):
            settings[name] = _value(value)
        elif may_nest and (inner := _settings_in(value, depth + 1)[0]):
            settings |= {f"{name}.{key}": each for key, each in inner.items()}
        elif value.startswith("{"):  # a set, whose order changes with each process
            settings[name] = f"{{{', '.join(sorted(map(str.strip, _items_in(value)[0])))}}}"
        else:
            settings[name] = re.sub(r" at 0x[0-9a-f]+", "", value)
    return settings, is_whole


def _items_in(text: str) -> tuple[list[str], bool]:
    """The finished items inside the first bracket, and whether that bracket closes."""
    items, start, depth = [], 0, 0
    for token in _TOKEN.finditer(text):
        if token[0] in ("(", "[", "{"):
            depth += 1
            if depth == 1:
                start = token.end()
        elif depth == 1 and token[0] in (",", ")", "]", "}"):
            items.append(text[start : token.start()])
            start = token.end()
            if token[0] != ",":
                return items, True
        elif token[0] in (")", "]", "}"):
            depth -= 1
    return items, False


def model_at(path: Setting, revision: Setting) -> tuple[str | None, str | None]:
    """A folder in the hub's cache stands for its repository and its commit."""
    if not isinstance(path, str):
        return None, None
    if snapshot := _SNAPSHOT.search(path):
        return f"{snapshot[1]}/{snapshot[2]}", snapshot[3]
    return path, str(revision) if revision else None


def count(settings: Mapping[str, Setting], name: str) -> int:
    value = settings.get(name)
    if type(value) is int and value > 0:
        return value
    return 1


def attention_dp(settings: Mapping[str, Setting]) -> int:
    size = count(settings, "attn_dp_size")
    if settings.get("enable_dp_attention"):  # the older way to ask for it
        return max(size, count(settings, "dp_size"))
    return size


def layout_in(settings: Mapping[str, Setting]) -> RankLayout:
    if "tp_size" not in settings:
        return RankLayout()
    replicas = 1
    if attention_dp(settings) == 1:
        replicas = count(settings, "dp_size")
    return RankLayout(count(settings, "tp_size"), replicas, count(settings, "pp_size"))


def _value(text: str) -> Setting:
    if text in _WORDS:
        return _WORDS[text]
    if text[0] in "'\"":
        return text[1:-1]
    if text.lstrip("-").isdigit():
        return int(text)
    return float(text)
