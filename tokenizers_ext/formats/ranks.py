"""Byte-level BPE from ranks and a split pattern, as tiktoken and Tekken files give it."""

import re
from collections.abc import Mapping

import tokenizers

from tokenizers_ext.errors import MalformedConfigError
from tokenizers_ext.imports import LATE_IMPORT

_ESCAPE = r"\\[pPx]\{[^}]*\}|\\."
_CLASS = rf"\[\^?(?:{_ESCAPE}|\[(?:\\.|[^\]\\])*\]|[^\]\\\[])*\]"
_ATOM = re.compile(rf"({_ESCAPE}|{_CLASS}|.)(?:(\{{\d+(?:,\d*)?\}})\+)?", re.DOTALL)
_ANCHORS = {"^": r"\A", "$": r"\z"}


def from_ranks(ranks: Mapping[bytes, int], pattern: str) -> tokenizers.Tokenizer:
    with LATE_IMPORT:
        from transformers.convert_slow_tokenizer import TikTokenConverter

    class Converter(TikTokenConverter):
        @staticmethod
        def load_tiktoken_bpe(tiktoken_url: str) -> dict[bytes, int]:
            return dict(ranks)

    if lacking := [byte for byte in range(256) if bytes([byte]) not in ranks]:
        raise ValueError(f"it has no token for the byte {lacking[0]:#04x}")
    return Converter(pattern=for_oniguruma(pattern)).converted()  # type: ignore[no-untyped-call]


def for_oniguruma(pattern: str) -> str:
    """There, `$` ends a line and not the text, and `{1,3}+` repeats and is not possessive."""

    def rewrite(match: re.Match[str]) -> str:
        atom, count = match.groups()
        if count and atom == ")":
            raise ValueError("a possessive count after a group is not supported")
        return f"(?>{atom}{count})" if count else _ANCHORS.get(atom, atom)

    try:
        rewritten = _ATOM.sub(rewrite, pattern)
        splitter = tokenizers.pre_tokenizers.Split(tokenizers.Regex(rewritten), "removed")
        if left := splitter.pre_tokenize_str("A mill, 12."):
            raise ValueError(
                f"it must be a regex for all pieces of a text, and skips {left[0][0]!r}"
            )
    except Exception as error:
        raise MalformedConfigError(f"its tokenizer's pattern cannot be used: {error}") from error
    return rewritten
