import re

_UNSHOWABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def visible(text: str) -> str:
    """XML cannot hold most control characters, even escaped, and a page would hide them."""
    return _UNSHOWABLE.sub(lambda match: ascii(match[0])[1:-1], text)
