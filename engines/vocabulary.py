from collections.abc import Iterable

import numpy as np

from tokenizers_ext.errors import TokenizerError
from tokenizers_ext.tokenizer import Tokenizer


class Vocabulary:
    """What each of a model's logits means in a reply."""

    def __init__(self, tokenizer: Tokenizer, size: int, end_ids: Iterable[int]) -> None:
        if (known := len(tokenizer.token_bytes)) > size:
            raise TokenizerError(f"its tokenizer has {known} tokens, but the model only {size}")
        pieces = tokenizer.token_bytes + [b""] * (size - known)
        self.size = size
        self.drops_leading_space = tokenizer.drops_leading_space
        self.end_ids = frozenset(id_ for id_ in end_ids if 0 <= id_ < size and pieces[id_])
        if not self.end_ids:
            raise TokenizerError("none of its files names an end token; set eos_token_id in one")
        self.unused_ids = np.flatnonzero([not piece for piece in pieces])
        """Padded rows and gaps: no token stands behind them, so they are never sampled."""
        for id_ in tokenizer.special_ids | self.end_ids:
            pieces[id_] = b""
        self.pieces = pieces
        """What each token adds to a reply's text. Special tokens add nothing."""
        self.textless_ids = np.flatnonzero([not piece for piece in pieces])
