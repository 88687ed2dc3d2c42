"""Grammars to token masks, by llguidance."""

import json
import threading
from collections.abc import Collection
from typing import Self

import numpy as np
from llguidance import LLMatcher, LLParserLimits, LLTokenizer
from numpy.typing import NDArray

from constraints.token_trie import build_token_trie
from constraints.types import Constraint, ConstraintError
from tokenizers_ext.tokenizer import Tokenizer

# Verbose errors quote the whole grammar and the text so far.
_LIMITS = LLParserLimits(verbose_errors=False)


class GrammarConstraint:
    def __init__(self, matcher: LLMatcher, vocab_size: int) -> None:
        self._matcher = matcher
        self._vocab_size = vocab_size

    @property
    def done(self) -> bool:
        return self._matcher.is_stopped()

    def mask(self) -> NDArray[np.bool_]:
        bits = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
        self._check()
        return np.unpackbits(bits, count=self._vocab_size, bitorder="little").view(np.bool_)

    def advance(self, token: int) -> None:
        self._matcher.consume_token(token)
        self._check()

    def fork(self) -> Self:
        return type(self)(self._matcher.deep_copy(), self._vocab_size)

    def _check(self) -> None:
        # A matcher never raises, and one that has failed also reads as stopped.
        if self._matcher.is_error():
            raise ConstraintError(self._matcher.get_error().partition("\n")[0])


class GrammarCompiler:
    """Compiles grammars for one model. `vocab_size` counts its logits, padded rows included."""

    def __init__(self, tokenizer: Tokenizer, vocab_size: int, end_ids: Collection[int]) -> None:
        self._tokenizer = tokenizer
        self._vocab_size = vocab_size
        self._end_ids = end_ids
        self._spells_spaces = b" " in tokenizer.token_bytes
        self._trie: LLTokenizer | None = None
        self._trie_lock = threading.Lock()

    def compile(self, grammar: str) -> Constraint:
        if not self._spells_spaces:  # Forced text could end in one, as with WordPiece.
            [inner] = json.loads(grammar)["grammars"]
            outer = {"lark_grammar": '%llguidance {"no_forcing": true}\nstart: @inner'}
            grammar = json.dumps({"grammars": [outer, inner | {"name": "inner"}]})
        matcher = LLMatcher(self._token_trie(), grammar, log_level=0, limits=_LIMITS)
        if warnings := matcher.get_grammar_warnings():
            raise ConstraintError("; ".join(warnings))  # Each is something left unenforced.
        constraint = GrammarConstraint(matcher, self._vocab_size)
        constraint.mask()  # Raises now, not in mid-reply, if the grammar is broken or empty.
        return constraint

    def _token_trie(self) -> LLTokenizer:
        # Built on first use: it costs time and memory that plain chat does not need.
        with self._trie_lock:
            if self._trie is None:
                self._trie = build_token_trie(self._tokenizer, self._vocab_size, self._end_ids)
            return self._trie
