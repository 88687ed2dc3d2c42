"""Our vocabulary for llguidance, so that masks and replies agree on every token's bytes."""

from collections.abc import Collection
from itertools import takewhile

from llguidance import LLTokenizer, TokenizerWrapper

from tokenizers_ext.tokenizer import Tokenizer

# Encoded before each text and dropped again, to absorb SentencePiece's leading space.
_LEAD = "\x02"


def build_token_trie(
    tokenizer: Tokenizer, vocab_size: int, end_ids: Collection[int]
) -> LLTokenizer:
    wrapped = TokenizerWrapper(_ExactEncoder(tokenizer, vocab_size, end_ids))
    return LLTokenizer(wrapped, n_vocab=vocab_size, eos_token=sorted(end_ids))


class _ExactEncoder:
    """The attributes that `TokenizerWrapper` reads, and the encoder for text a grammar forces."""

    def __init__(self, tokenizer: Tokenizer, vocab_size: int, end_ids: Collection[int]) -> None:
        self.tokens = tokenizer.token_bytes[:vocab_size]
        self.special_token_ids = sorted(
            i for i in {*tokenizer.special_ids, *end_ids} if i < vocab_size
        )
        self.eos_token_id = min(end_ids)
        self.bos_token_id = None
        self._tokenizer = tokenizer
        self._lead = len(tokenizer.encode(_LEAD))
        self._special = {*tokenizer.special_ids, *end_ids}
        self._byte_ids = {
            piece[0]: id_
            for id_, piece in enumerate(self.tokens)
            if len(piece) == 1 and id_ not in self._special
        }

    def __call__(self, text: bytes) -> list[int]:
        ids = self._tokenizer.encode(_LEAD + text.decode(errors="ignore"))[self._lead :]
        if self._special.isdisjoint(ids) and b"".join(self.tokens[id_] for id_ in ids) == text:
            return ids
        # The text spells a control token, or the tokenizer would normalise it into another.
        # Some vocabularies lack a few bytes. The mask finds that dead end when it gets there.
        return [self._byte_ids[byte] for byte in takewhile(self._byte_ids.__contains__, text)]
