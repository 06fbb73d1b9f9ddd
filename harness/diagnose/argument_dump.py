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
