"""Tell a secret by where it stands: under its name, in a URL, in a header or in JSON."""

import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Literal

HIDDEN = "<hidden>"

Span = tuple[int, int]
Certainty = Literal["always", "unless-a-number", "unless-plain", "never"]

_ALWAYS = re.compile(
    r"(secret|password|passwd|passphrase|credential)s?( |$)|(^| )(authorization|cookie|dsn|webhook)"
    r"( |$)|(api|access|private|account) ?keys?( |$)|. pwd$"
)
_SOMETIMES = re.compile(r"\w*token|key|auth|pass|pat")
# Before "token" or "key", these name something of a model's or a program's own.
_HARMLESS_QUALIFIERS = re.compile(
    r"[be]os|pad|unk|sep|cls|mask|stop|start|end|special|image|video|audio|per|first|last|next|new"
    r"|cached|max|min|num|draft|input|output|metric|sort|cache|jit|primary|foreign|public|label"
    r"|text|prompt|answer|routing|extra|forward|backward"
)
# At the end of a name, these say where a secret is or how it is used, and not what it is.
_POINTERS = re.compile(
    r"path|file|dir|sock|name|env|type|mode|method|helper|len|length|size|count|num|limit|timeout"
    r"|map|ids|enabled?|required|error|exception|warning"
)
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_NUMBER = re.compile(r"-?[\d.]{1,7}|-?\d+\.\d+")
_NOT_A_VALUE = re.compile(r"true|false|yes|no|on|off|none|null|auto|\**|<.*>", re.IGNORECASE)
_PLAIN_PIECE = re.compile(r"([A-Z]?[a-z]{0,12}|[A-Z]{1,5})(\d{1,2}[a-z]?)?|\d{1,4}")

_KEYWORDS = (
    *("token", "key", "secret", "pass", "pwd", "auth", "credential"),
    *("cookie", "pat", "sig", "dsn", "webhook"),
)
# A quote may itself be escaped, as in JSON within a string.
_QUOTE = r"""\\{0,3}["']"""
_NAME = re.compile(
    rf"""(?<![\w.-])(?P<name>[\w.-]{{2,80}}+)(?:
        (?P<quoted>{_QUOTE})\]?[ ]*(?P<mark>[:=,])[ ]*
        | (?P<sign>[ ]?=(?!=)[ ]?|:[ ]*|[ ]+)
    )""",
    re.VERBOSE,
)
_VALUE = re.compile(
    r"""[bfr]?(?P<quote>(?P<escape>\\{1,3})?["'])
      (?P<inside>(?:(?!(?P=quote))(?:(?(escape)\\\\\\?.|(?!))|\\.|.))*+)
    | (?P<scheme>(?i:Basic|Bearer|Token|Digest|Negotiate)[ ]+)?
      (?P<bare>(?:[^\s"'\\]|\\(?![\\"'nr]))++)""",
    re.VERBOSE,
)
_SCHEME = re.compile(r"(?i:Basic|Bearer|Token|Digest|Negotiate) +")
_END_OF_HEADER = re.compile(r"""[\r\n"'\\]|$""")
_URL_USER = re.compile(r"""://(?P<user>[^\s/?#@:"']*+)(?::(?P<password>[^\s/"]*))?@""")
_CURL_USER = re.compile(
    r"""(?<![\w-])(?:-u|--user|--proxy-user)(?:=|["']?,? *["']?)"""
    r"""[\w.@+-]*:(?P<secret>[^\s"':/][^\s"']*)"""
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
    """Whether it reads as words or a path, as nothing that was drawn at random does."""
    return all(_PLAIN_PIECE.fullmatch(piece) for piece in re.split(r"[\W_]", value))


def secret_spans(text: str) -> list[Span]:
    spans = [*_named_values(text), *_credentials(text)]
    return sorted(span for span in spans if not text.startswith(HIDDEN, span[0]))


def may_be_cut_in_a_secret(line: str) -> bool:
    """Whether more text could make a secret of the end of an unfinished line."""
    tail = line[-4096:]
    if re.search(r"://[^\s/]*$", tail):
        return True
    return any(end == len(tail) + 9 for _, end in secret_spans(f"{tail}Zq7Zq7Zq7"))


@lru_cache(maxsize=4096)
def _certainty(name: str) -> Certainty:
    words = [word.lower() for word in _WORD.findall(name)]
    if not words or _POINTERS.fullmatch(words[-1]):
        return "never"
    if _ALWAYS.search(" ".join(words)):
        return "always"
    for before, word in zip(["", *words], words, strict=False):
        if not _SOMETIMES.fullmatch(word) or _HARMLESS_QUALIFIERS.fullmatch(before):
            continue
        is_variable = name.isupper()
        if word == words[-1] and (word != "key" or is_variable or before in ("auth", "admin")):
            return "unless-a-number"
        if word == words[-1] or is_variable or name.startswith("--"):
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
    for line in re.finditer(r"[^\r\n]+", text):
        lower = line[0].lower()
        if not any(keyword in lower for keyword in _KEYWORDS):
            continue
        for named in _NAME.finditer(text, *line.span()):
            if (certainty := _certainty_in_text(named)) == "never":
                continue
            if span := _value_after(named, certainty, line.end()):
                yield span


def _certainty_in_text(named: re.Match[str]) -> Certainty:
    """Prose and models' output speak of keys and tokens too, so a bare word proves less."""
    name, mark = named["name"], (named["mark"] or named["sign"]).strip()
    if mark in ("", ",") and not name.startswith("--"):
        return "never"
    before = named.string[max(named.start() - 2, 0) : named.start()]
    if before.endswith(("?", "&")) and name.lower().endswith(("sig", "signature", "key")):
        return "always"
    certainty = _certainty(name)
    if certainty == "never" or mark != ":" or not name.isalpha():
        return certainty
    is_header = name.lower() in ("authorization", "cookie")
    is_in_a_sentence = not named["quoted"] and re.fullmatch(r"[a-z] ", before)
    if certainty == "always" and (is_header or not is_in_a_sentence):
        return "always"
    return "unless-plain"


def _value_after(named: re.Match[str], certainty: Certainty, line_end: int) -> Span | None:
    text, name = named.string, named["name"]
    if not (value := _VALUE.match(text, named.end(), line_end)):
        return None
    if value["quote"]:
        start, end = value.span("inside")
        if scheme := _SCHEME.match(text, start, end):
            start = scheme.end()
    elif name.lower().endswith("cookie") or value["scheme"] == "Digest ":
        start = value.start("bare")
        end = next(_END_OF_HEADER.finditer(text, start, line_end)).start()
    else:
        start, found = value.start("bare"), value["bare"]
        if text[named.start() - 1 : named.start()] in ("?", "&"):
            found = re.split(r"[&#]", found)[0]
        found = found.rstrip(",;)]}.`")
        if _is_code_or_prose(found, named):
            return None
        end = start + len(found)
    return (start, end) if _holds_secret(certainty, text[start:end]) else None


def _is_code_or_prose(value: str, named: re.Match[str]) -> bool:
    """As in `api_key=self.api_key`, `--api-key API_KEY` and `--api-key is required`."""
    name = named["name"].lstrip("-").replace("-", "_").rpartition(".")[2]
    if value.rpartition(".")[2] == name or (value.isupper() and name.upper().endswith(value)):
        return True
    if re.match(r"--|[{\[(]|\$[{(A-Z]|[A-Za-z_][\w.]*[(\[]([\"'a-z_]|$)", value):
        return True
    is_after_a_space = not (named["mark"] or named["sign"]).strip()
    return is_after_a_space and len(value) < 4


def _credentials(text: str) -> Iterator[Span]:
    for url in _URL_USER.finditer(text) if "://" in text else ():
        if url["password"] or not is_plain(url["user"]):  # ssh://git@ is no secret
            yield url.start("user"), url.end() - 1
    for curl in _CURL_USER.finditer(text) if "-u" in text else ():
        if not _NUMBER.fullmatch(curl["secret"]):  # docker's user and group
            yield curl.span("secret")
    for bearer in _BEARER.finditer(text) if "Bearer" in text else ():
        if not re.fullmatch(r"[a-z]{1,14}\.?", bearer["secret"]):  # the next word of a sentence
            yield bearer.span("secret")
    if any(prefix in text for prefix in ("hf_", "gh", "github_", "AKIA")):
        yield from (key.span() for key in _ISSUED_KEY.finditer(text))
