import re

_UNSHOWABLE = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def visible(text: str) -> str:
    """XML cannot hold most control characters, even escaped, and a page would hide them."""
    return _UNSHOWABLE.sub(lambda match: ascii(match[0])[1:-1], text)
