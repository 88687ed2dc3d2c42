from collections.abc import Iterable

import numpy as np

from constraints.types import Mask
from engines.generation.sampling import in_whole_groups
from tokenizers_ext.errors import MissingConfigError, VocabularyTooLargeError
from tokenizers_ext.tokenizer import Tokenizer


class Vocabulary:
    """What each of a model's logits means in a reply."""

    def __init__(self, tokenizer: Tokenizer, size: int, end_ids: Iterable[int]) -> None:
        known = len(tokenizer.token_bytes)
        # No text can make a special token, and some, such as Gemma 3's for images, have no weights.
        if any(
            tokenizer.token_bytes[id_] for id_ in set(range(size, known)) - tokenizer.special_ids
        ):
            raise VocabularyTooLargeError(
                f"its tokenizer has ids up to {known - 1}, but the model has weights only up to "
                f"{size - 1}. Use the tokenizer that it was trained with"
            )
        pieces = tokenizer.token_bytes[:size] + [b""] * (size - known)
        self.size = size
        self.drops_leading_space = tokenizer.drops_leading_space
        self.end_ids = frozenset(id_ for id_ in end_ids if 0 <= id_ < size and pieces[id_])
        if not self.end_ids:
            raise MissingConfigError(
                "none of its files names an end token. "
                "Set tokenizer.eos_token in the model's entry in config.yaml"
            )
        self.used = _having_bytes(pieces)
        """All but padded rows and gaps. No token stands behind those, so they are never sampled."""
        self.token_bytes = tokenizer.token_bytes
        """Unlike `pieces`, with the names of special tokens."""
        for id_ in (tokenizer.special_ids | self.end_ids).difference(range(size, known)):
            pieces[id_] = b""
        self.pieces = pieces
        """What each token adds to a reply's text. Special tokens add nothing."""
        self.with_text = _having_bytes(pieces)


def _having_bytes(pieces: list[bytes]) -> Mask:
    return in_whole_groups(np.fromiter(map(bool, pieces), np.bool_), len(pieces))
