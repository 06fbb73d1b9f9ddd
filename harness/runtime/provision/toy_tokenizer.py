"""A tokenizer for made-up models: ids below 256 are bytes, 256 ends a text, the rest are filler."""

import json
from pathlib import Path

END_ID = 256
_END = "<eos>"
_CHAT_TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant:"


def write_toy_tokenizer(folder: Path, vocab_size: int) -> None:
    letters = _byte_letters()
    filler = [f"{letters[ord(' ')]}t{n}" for n in range(END_ID + 1, vocab_size)]
    vocab = {token: n for n, token in enumerate([*letters, _END, *filler])}
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    matching = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    tokenizer = {
        "version": "1.0",
        "added_tokens": [{"id": END_ID, "content": _END, "special": True, **matching}],
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": vocab, "merges": []},
    }
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "eos_token": _END,
        "pad_token": _END,
        "chat_template": _CHAT_TEMPLATE,
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))


def _byte_letters() -> list[str]:
    """Byte-level BPE writes each unprintable byte as the next letter from U+0100 on."""
    stand_ins = map(chr, range(256, 512))
    is_visible = [chr(byte).isprintable() and byte != ord(" ") for byte in range(256)]
    return [chr(byte) if is_visible[byte] else next(stand_ins) for byte in range(256)]
