"""For the engines whose batches are rectangles."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from engines.types import Encoder, EncoderText

# Few enough that a batch's activations stay in the CPU's cache, and other requests get their turn.
_BATCH_TOKENS = 512


class Padded(NamedTuple):
    """Each as [texts, tokens], under transformers' names."""

    input_ids: NDArray[np.int64]
    attention_mask: NDArray[np.int64]
    token_type_ids: NDArray[np.int64]


def padded_encoder(run: Callable[[Padded], NDArray[np.float32]], *, batches: bool) -> Encoder:
    """`run` gives hidden states as [texts, tokens, width], or logits as [texts, 1]."""

    def run_texts(texts: Sequence[EncoderText]) -> list[NDArray[np.float32]]:
        lengths = np.array([len(text.ids) for text in texts])
        positions = np.arange(lengths.max())
        mask = positions < lengths[:, None]
        ids = np.zeros(mask.shape, np.int64)
        ids[mask] = np.concatenate([text.ids for text in texts])
        segments = mask & (positions >= [[text.second_from or len(positions)] for text in texts])
        results = run(Padded(ids, mask.astype(np.int64), segments.astype(np.int64)))
        if results.ndim == 2:
            return list(results[:, None])
        return [states[:length] for states, length in zip(results, lengths, strict=True)]

    return Encoder(run_texts, _BATCH_TOKENS if batches else 0, pads=True)
