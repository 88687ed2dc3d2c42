"""The exact bytes of each token. `decode([id])` is no use: it mangles partial characters."""

import codecs
import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tokenizers

from tokenizers_ext.errors import UnsupportedTokenizerError

Step = Mapping[str, Any]

_BYTE_TOKEN = re.compile(r"<0x([0-9A-Fa-f]{2})>")
_DECODERS = {"ByteLevel", "WordPiece", "Metaspace", "Replace", "ByteFallback", "Fuse", "Strip"}


def spell_vocabulary(backend: tokenizers.Tokenizer) -> list[bytes]:
    """Each id's bytes. A gap in the ids has none."""
    steps = _decoder_steps(backend)
    kinds = {step["type"] for step in steps}
    spell = _spell_byte_level if "ByteLevel" in kinds else _text_speller(steps)
    spelled = {id_: spell(entry) for entry, id_ in backend.get_vocab(False).items()}
    for id_, token in backend.get_added_tokens_decoder().items():
        # Added tokens are plain text, outside any byte-level alphabet.
        spelled[id_] = token.content.encode() if "ByteLevel" in kinds else spell(token.content)
    return [spelled.get(id_, b"") for id_ in range(max(spelled, default=-1) + 1)]


def display(token: bytes) -> str:
    r"""A token as text, with `\xNN` for bytes that are no whole character."""
    return token.decode(errors="backslashreplace")


def _decoder_steps(backend: tokenizers.Tokenizer) -> list[Step]:
    if backend.decoder is None:
        raise UnsupportedTokenizerError(
            "its tokenizer.json has no decoder, so its tokens have no exact text. Add one"
        )
    decoder = json.loads(backend.decoder.__getstate__())
    steps: list[Step] = decoder.get("decoders", [decoder])
    for step in steps:
        if step["type"] not in _DECODERS or "Regex" in step.get("pattern", ()):
            raise UnsupportedTokenizerError(
                f"its tokenizer's {step['type']} decoder is not supported. "
                "Byte-level, SentencePiece and WordPiece ones are"
            )
    return steps


def _byte_level_alphabet() -> dict[int, int]:
    """Printable bytes stand for themselves; the others were moved, in order, to U+0100 and up."""
    moved = [byte for byte in range(256) if byte == ord(" ") or not chr(byte).isprintable()]
    return {0x100 + moved.index(byte) if byte in moved else byte: byte for byte in range(256)}


_ALPHABET = _byte_level_alphabet()


def _spell_byte_level(entry: str) -> bytes:
    try:
        return codecs.charmap_encode(entry, "strict", _ALPHABET)[0]
    except UnicodeEncodeError:
        return entry.encode()  # Some vocabularies hold markers written outside the alphabet.


def _text_speller(steps: Sequence[Step]) -> Callable[[str], bytes]:
    def spell(entry: str) -> bytes:
        for step in steps:
            match step["type"]:
                case "ByteFallback" if byte := _BYTE_TOKEN.fullmatch(entry):
                    return bytes.fromhex(byte[1])
                case "Metaspace":
                    entry = entry.replace(step["replacement"], " ")
                case "Replace":
                    entry = entry.replace(step["pattern"]["String"], step["content"])
                case "WordPiece":  # Its `cleanup` is left out: it would change what was written.
                    continues = entry.startswith(step["prefix"]) and entry != step["prefix"]
                    entry = entry.removeprefix(step["prefix"]) if continues else f" {entry}"
        return entry.encode()

    return spell
