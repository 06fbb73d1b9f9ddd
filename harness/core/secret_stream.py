"""The filter for secrets, on output that arrives in pieces."""

from os.path import commonprefix

from harness.core.secret_places import is_plain, may_be_cut_in_a_secret, secret_spans
from harness.core.secrets import hide_secrets, known_values, learn_values, unfinished_secret_length

MAX_LINE_CHARACTERS = 1 << 20
# A job can print any number of keys, and each one that is known slows the filter.
MAX_KNOWN_VALUES = 200
_MIN_LEARNT_LENGTH = 8
_CONTEXT_CHARACTERS = 200


class SecretStream:
    """Holds back an unfinished line, since a secret may be split between two pieces."""

    def __init__(self) -> None:
        self._held = ""
        self._shown = ""  # of the same line, which may hold the name of a secret to come

    def feed(self, text: str) -> str:
        """The lines that `text` completes."""
        self._held += text
        end = max(self._held.rfind("\n"), self._held.rfind("\r")) + 1
        if not end and len(self._held) > MAX_LINE_CHARACTERS:
            end = len(self._held) - unfinished_secret_length(self._held)
        return self._take(end)

    def flush(self) -> str:
        """As much of an unfinished line as is safe to show, such as pytest's dots."""
        if not self._held or may_be_cut_in_a_secret(self._shown + self._held):
            return ""
        return self._take(len(self._held) - unfinished_secret_length(self._held))

    def finish(self) -> str:
        return self._take(len(self._held))

    def _take(self, end: int) -> str:
        if not end:
            return ""
        shown, text, self._held = self._shown, self._shown + self._held[:end], self._held[end:]
        self._shown = text[-_CONTEXT_CHARACTERS:].rpartition("\n")[2].rpartition("\r")[2]
        hidden = hide_secrets(text)
        if hidden != text and len(known_values()) <= MAX_KNOWN_VALUES:
            # Remember these keys, since the job may next print one without its name.
            keys = (text[start:end] for start, end in secret_spans(text))
            learn_values(k for k in keys if len(k) >= _MIN_LEARNT_LENGTH and not is_plain(k))
            hidden = hide_secrets(text)
        return hidden[len(commonprefix([hidden, hide_secrets(shown)])) :]  # noqa: RUF071
