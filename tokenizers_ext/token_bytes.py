"""The exact bytes of each token. `decode([id])` is no use: it mangles partial characters."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from tokenizers_ext.errors import TokenizerError

_BYTE_TOKEN = re.compile(r"<0x([0-9A-Fa-f]{2})>")


def token_speller(decoder: Mapping[str, Any] | None) -> Callable[[str], bytes]:
    """The function from a vocabulary entry to its bytes, for `tokenizer.json`'s decoder."""
    if decoder is None:
        raise TokenizerError("tokenizer.json has no decoder, so its tokens have no exact text")
    steps = {step["type"]: step for step in decoder.get("decoders", [decoder])}
    if "ByteLevel" in steps:
        return _spell_byte_level
    if unknown := steps.keys() - {"Metaspace", "Replace", "ByteFallback", "Fuse", "Strip"}:
        raise TokenizerError(f"the tokenizer's {min(unknown)} decoder is not supported")
    return _spell_with_byte_fallback if "ByteFallback" in steps else _spell_sentencepiece


def _byte_level_alphabet() -> dict[int, int]:
    """Printable bytes stand for themselves; the others were moved, in order, to U+0100 and up."""
    moved = [byte for byte in range(256) if byte == ord(" ") or not chr(byte).isprintable()]
    return {0x100 + rank: byte for rank, byte in enumerate(moved)}


_MOVED_BYTES = _byte_level_alphabet()


def _spell_byte_level(entry: str) -> bytes:
    try:
        return entry.translate(_MOVED_BYTES).encode("latin-1")
    except UnicodeEncodeError:
        return entry.encode()  # Some vocabularies hold markers written outside the alphabet.


def _spell_sentencepiece(entry: str) -> bytes:
    return entry.replace("▁", " ").encode()


def _spell_with_byte_fallback(entry: str) -> bytes:
    byte = _BYTE_TOKEN.fullmatch(entry)
    return bytes.fromhex(byte[1]) if byte else _spell_sentencepiece(entry)


def display(token: bytes) -> str:
    r"""A token as text, with `\xNN` for bytes that are no whole character."""
    return token.decode(errors="backslashreplace")
