"""Recognise a secret by its position: after its name, in a URL, in a header or in JSON."""

import re
import string
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Literal

HIDDEN = "<hidden>"

Span = tuple[int, int]
Certainty = Literal["always", "unless-a-number", "unless-plain", "never"]

_ALWAYS = re.compile(
    r"(secret|password|passwd|passphrase|credential)s?( |$)|(^| )(authorization|cookie|dsn|webhook)"
    r"( |$)|(api|access|private|account) ?keys?( |$)|. pwd$|(ssh|db|smtp)pass$|jwt$"
)
_SOMETIMES = re.compile(r"\w*tokens?|key|auth|pass|pat")
# In a log, `token=Paris` is a model's output. After one of these words it is a credential.
_ACCOUNT_QUALIFIERS = re.compile(r"access|auth|api|admin|hf|hub|refresh|session|github|private|id")
# After one of these words, "token" or "key" belongs to a model or a program, and is no secret.
_HARMLESS_QUALIFIERS = re.compile(
    r"[be]os|pad|unk|sep|cls|mask|stop|start|end|special|image|video|audio|per|first|last|next|new"
    r"|cached|max|min|num|draft|input|output|metric|sort|cache|jit|primary|foreign|public|label"
    r"|text|prompt|answer|routing|extra|forward|backward|think|eot"
)
# At the end of a name, these say where a secret is or how it is used, and not what it is.
_POINTERS = re.compile(
    r"path|file|dir|sock|name|env|type|mode|method|helper|len|length|size|count|num|limit|timeout"
    r"|map|ids|stdin|region|enabled?|required|error|exception|warning"
)
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_NUMBER = re.compile(r"-?([\d.]{1,7}|\d+\.\d+)([eE][-+]?\d{1,3}|/\d{1,7})?")
_NOT_A_VALUE = re.compile(r"true|false|yes|no|on|off|none|null|auto|\**|<.*>", re.IGNORECASE)
_PLAIN_PIECE = re.compile(r"([A-Z]?[a-z]{0,12}|[A-Z]{1,5})(\d{1,2}[a-z]?)?|\d{1,4}")

_KEYWORD = re.compile(
    rb"token|key|secret|pass|pwd|auth|credential|cookie|pat\b|sig|dsn|webhook|jwt"
)
_MAX_NAME_LENGTH = 80
_NAME_CHARACTERS = string.ascii_letters + string.digits + "_.-"
_COLOURS = r"(?:\x1b\[[\d;]*m)*"
# A quote may itself be escaped, as in JSON within a string.
_QUOTE = r"""\\{0,3}["']"""
_NAME = re.compile(
    rf"""(?P<name>[\w.-]{{2,{_MAX_NAME_LENGTH}}}+){_COLOURS}(?:
        (?P<quoted>{_QUOTE})(?P<pair>,[ ]*{_QUOTE}value{_QUOTE})?\]?[ ]*(?P<mark>[:=,])[ ]*
        | (?P<sign>[ ]?=(?!=)[ ]?|:(?!:)[ ]*|[ ]+)
    ){_COLOURS}""",
    re.VERBOSE,
)
_VALUE = re.compile(
    r"""(?P<list>\[[ ]*)?[bfr]?(?P<quote>(?P<escape>\\{1,3})?["'])
      (?P<inside>(?:(?!(?P=quote))(?:(?(escape)\\\\\\?.|(?!))|\\.|.))*+)
    | (?P<bare>(?:(?![,;&]\w+=)[^\s"'\\\x1b]|\\(?![\\"'nr]))++)""",
    re.VERBOSE,
)
_NEXT_ITEM = re.compile(rf"{_QUOTE}, *(?=b?{_QUOTE})")
_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9-]{2,15} +(?=\S)")
_END_OF_HEADER = re.compile(r"""[\r\n"'\\]|$""")
_END_OF_WORD = re.compile(r"""[\s"'\\]|$""")
_URL_USER = re.compile(
    r"""://(?P<user>[^\s/?#@:"']*+)(?::(?P<password>[^\s/"]*|(?!\d+/)[^\s"@]{1,200}))?@"""
)
_CURL_USER = re.compile(
    r"""(?<![\w-])(?:-u|--user|--proxy-user)(?:=|["']?,? *["']?)"""
    r"""(?P<user>[\w.@+-]*):(?P<secret>[^\s"':/][^\s"']*)"""
)
_BEARER = re.compile(r"\bBearer +(?P<secret>[\w.~+/=-]+)")
# The hub's, GitHub's and AWS's keys say what they are.
_ISSUED_KEY = re.compile(
    r"\b(hf_[A-Za-z0-9]{30,}|gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{40,}|AKIA[A-Z0-9]{16})\b"
)


def is_secret(name: str, value: str) -> bool:
    """Whether a variable, a flag or a key of that name holds a secret."""
    return _holds_secret(_certainty(name), value.strip())


def is_plain(value: str) -> bool:
    """Whether it looks like words or a path, which a random key does not."""
    return all(_PLAIN_PIECE.fullmatch(piece) for piece in re.split(r"[\W_]", value))


def secret_spans(text: str) -> list[Span]:
    spans = [*_named_values(text), *_credentials(text)]
    return sorted(span for span in spans if not text.startswith(HIDDEN, span[0]))


def may_be_cut_in_a_secret(line: str) -> bool:
    """Whether the end of an unfinished line could turn out to be the start of a secret."""
    tail = line[-4096:]
    if re.search(r"://[^\s/]*$", tail):
        return True
    return any(end == len(tail) + 9 for _, end in secret_spans(f"{tail}Zq7Zq7Zq7"))


@lru_cache(maxsize=4096)
def _certainty(name: str) -> Certainty:
    words = [word.lower() for word in _WORD.findall(name)]
    if not words or words[0] == "no" or _POINTERS.fullmatch(words[-1]):
        return "never"
    if _ALWAYS.search(" ".join(words)) or name in ("Pwd", "pwd"):
        return "always"
    for before, word in zip(["", *words], words, strict=False):
        if not _SOMETIMES.fullmatch(word) or _HARMLESS_QUALIFIERS.fullmatch(before):
            continue
        is_setting = name.isupper() or name.startswith("--")
        is_last = word == words[-1]
        if is_last and _ACCOUNT_QUALIFIERS.fullmatch(before) and word != "tokens":
            return "unless-a-number"
        if is_last and is_setting and word != "tokens" and (word != "key" or name.isupper()):
            return "unless-a-number"
        if is_setting or (is_last and word != "tokens"):
            return "unless-plain"
    return "never"


def _holds_secret(certainty: Certainty, value: str) -> bool:
    if certainty == "never" or _NOT_A_VALUE.fullmatch(value):
        return False
    if value.startswith("/") and _is_a_file(value):  # as in GOOGLE_APPLICATION_CREDENTIALS
        return False
    if certainty == "always":
        return value not in ("0", "1")
    if certainty == "unless-a-number":  # MAX_TOKEN=32768
        return not _NUMBER.fullmatch(value)
    return not (_NUMBER.fullmatch(value) or value.isdigit() or is_plain(value))


def _is_a_file(value: str) -> bool:
    try:
        return Path(value).exists()
    except (OSError, ValueError):
        return False


def _named_values(text: str) -> Iterator[Span]:
    position = 0
    for keyword in _KEYWORD.finditer(text.encode("ascii", "replace").lower()):
        if keyword.start() < position:
            continue
        before = text[max(keyword.start() - _MAX_NAME_LENGTH, 0) : keyword.start()]
        start = keyword.start() - len(before) + len(before.rstrip(_NAME_CHARACTERS))
        if not (named := _NAME.match(text, start)):
            continue
        position = named.end()
        if (certainty := _certainty_in_text(named)) == "never":
            continue
        for start, end in _values_after(named):
            # Skip a long value, or a line without spaces would be read again and again.
            if end - start > _MAX_NAME_LENGTH:
                position = end
            if _is_code_or_prose(text[start:end], named):
                continue
            if _holds_secret(certainty, text[start:end]):
                position = end
                yield start, end


def _certainty_in_text(named: re.Match[str]) -> Certainty:
    """Stricter than `_certainty`, since prose, code and model output also mention keys."""
    name, mark = named["name"], (named["mark"] or named["sign"]).strip()
    before = named.string[max(named.start() - 3, 0) : named.start()]
    is_header = name.lower() in ("authorization", "cookie") or "-" in name[1:].lstrip("-")
    is_pair = mark == "," and is_header and re.search(r"[(\[]b?['\"]$", before)
    if mark in ("", ",") and not (name.startswith("--") or is_pair):
        return "never"
    if _is_in_a_query(named) and name.lower().endswith(("token", "sig", "signature", "key")):
        return "always"
    certainty = _certainty(name)
    if certainty == "never" or mark != ":" or named["quoted"]:
        return certainty
    if re.search(r"\.\w{1,4}$|^[Tt]est", name) or not (is_header or named["sign"] != ":"):
        return "never"  # as in secrets.py:12, or a test's name
    is_in_a_sentence = name.isalpha() and re.search(r"[a-z] $", before)
    if is_in_a_sentence and not is_header:
        return "unless-plain"
    return certainty


def _is_in_a_query(named: re.Match[str]) -> bool:
    return named.string[named.start() - 1 : named.start()] in ("?", "&")


def _values_after(named: re.Match[str]) -> Iterator[Span]:
    text, name = named.string, named["name"].lower()
    if not (value := _VALUE.match(text, named.end())):
        return
    start, end = value.span("inside" if value["quote"] else "bare")
    if name.endswith("cookie") and not value["quote"]:
        end = next(_END_OF_HEADER.finditer(text, start)).start()
    elif name.endswith("authorization") and (scheme := _SCHEME.match(text, start)):
        start = scheme.end()
        if not value["quote"]:
            end = next(_END_OF_WORD.finditer(text, start)).start()
    elif not value["quote"]:
        found = value["bare"]
        if _is_in_a_query(named):
            found = re.split(r"[&#]", found)[0]
        end = start + len(found.rstrip(",;)]}.`"))
    yield start, end
    while value["list"] and (comma := _NEXT_ITEM.match(text, end)):
        if not (item := _VALUE.match(text, comma.end())):
            return
        yield item.span("inside")
        end = item.end()


def _is_code_or_prose(value: str, named: re.Match[str]) -> bool:
    """As in `api_key=self.api_key`, `--api-key API_KEY` and `--api-key is required`."""
    if re.match(r"\$[{(]|\$[A-Z_]+$|\{[\w.]+\}$", value):  # a variable, in a shell or a template
        return True
    if (match := _VALUE.match(named.string, named.end())) and match["quote"]:
        return False
    name = named["name"].lstrip("-").replace("-", "_").rpartition(".")[2]
    if value.rpartition(".")[2] == name or (value.isupper() and name.upper().endswith(value)):
        return True
    if re.match(r"--|[{\[(]|[A-Za-z_][\w.]*[(\[]([\"'a-z_]|$)", value):
        return True
    is_after_a_space = not (named["mark"] or named["sign"]).strip()
    return is_after_a_space and len(value) < 4


def _credentials(text: str) -> Iterator[Span]:
    # Each `in` test is much faster than the pattern that it guards.
    if "://" in text:
        for url in _URL_USER.finditer(text):
            if url["password"] or not is_plain(url["user"]):  # ssh://git@ is no secret
                yield url.start("user"), url.end() - 1
    if "-u" in text:
        for curl in _CURL_USER.finditer(text):
            is_docker_group = _NUMBER.fullmatch(curl["secret"]) or curl["secret"] == curl["user"]
            if not is_docker_group:
                yield curl.span("secret")
    if "Bearer" in text:
        for bearer in _BEARER.finditer(text):
            if not re.fullmatch(r"[a-z]{1,14}\.?", bearer["secret"]):  # a sentence's next word
                yield bearer.span("secret")
    if any(prefix in text for prefix in ("hf_", "gh", "github_", "AKIA")):
        yield from (key.span() for key in _ISSUED_KEY.finditer(text))
