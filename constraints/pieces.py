"""What masks need to know of a model's tokens."""

import re
from bisect import bisect_left
from collections.abc import Collection, Sequence
from functools import cache, cached_property

import numpy as np

from constraints.token_trie import build_token_trie
from constraints.types import Mask
from tokenizers_ext.tokenizer import Tokenizer


class Pieces:
    def __init__(self, tokenizer: Tokenizer, size: int, end_ids: Collection[int]) -> None:
        """`size` counts the model's logits, padded rows included."""
        self.tokenizer = tokenizer
        self.size = size
        self.end_ids = frozenset(end_ids)
        self.bytes = tokenizer.token_bytes[:size] + [b""] * (size - len(tokenizer.token_bytes))
        """As a grammar sees them: a special token is its name, and an end token is nothing."""
        for id_ in end_ids:
            self.bytes[id_] = b""
        self.trie = build_token_trie(tokenizer, size, end_ids)
        self.spells_spaces = b" " in self.bytes
        self.text = self._where([bool(piece) for piece in self.bytes])
        """What plain text may have, its end included."""
        self.text[[id_ for id_ in tokenizer.special_ids if id_ < size]] = False
        self.text[list(end_ids)] = True
        self.matching = cache(self._matching)
        self.blank = self._where([piece.isspace() for piece in self.bytes])
        self.unicode_escapes = self._where([b"\\u" in piece for piece in self.bytes])
        self.leading_digits = np.array(
            [min(255, len(p) - len(p.lstrip(b"0123456789"))) for p in self.bytes], np.uint8
        )
        self.most_digits = int(self.leading_digits.max())

    def only(self, ids: Collection[int]) -> Mask:
        mask = np.zeros(self.size, np.bool_)
        mask[list(ids)] = True
        return mask

    def starting_with(self, start: bytes, *, after_spaces: bool = False) -> Sequence[int]:
        texts, ids = self._sorted[after_spaces]
        return ids[bisect_left(texts, start) : bisect_left(texts, start + b"\xff" * 8)]

    def starts_of(self, text: bytes, *, after_spaces: bool = False) -> list[int]:
        """The tokens that spell a first part of a text."""
        texts, ids = self._sorted[after_spaces]
        parts = (text[:end] for end in range(1, len(text)))
        spans = (slice(bisect_left(texts, p), bisect_left(texts, p + b"\0")) for p in parts)
        return [id_ for span in spans for id_ in ids[span]]

    def spell(self, text: bytes) -> list[int] | None:
        """By the longest tokens, special ones too. None if the vocabulary lacks a byte."""
        tokens = []
        while text:
            if not (fitting := self.starts_of(text[: self.tokenizer.longest_token] + b" ")):
                return None
            tokens.append(fitting[-1])
            text = text[len(self.bytes[fitting[-1]]) :]
        return tokens

    def _matching(self, pattern: str) -> list[int]:
        search = re.compile(pattern.encode()).search
        return [id_ for id_, piece in enumerate(self.bytes) if search(piece)]

    @cached_property
    def _sorted(self) -> list[tuple[list[bytes], list[int]]]:
        tables = []
        for texts in (self.bytes, [piece.lstrip() for piece in self.bytes]):
            ids = sorted(range(self.size), key=texts.__getitem__)
            tables.append(([texts[id_] for id_ in ids], ids))
        return tables

    @staticmethod
    def _where(flags: list[bool]) -> Mask:
        return np.array(flags, np.bool_)
