import numpy as np

from engines.generation.sampling import log_softmax
from engines.types import Span

TOKENS = np.random.default_rng(1).integers(0, 430, 400).tolist()
NATIVE = {"engine": "native", "dtype": "q8", "threads": 3}


def logits_of(runner, tokens=TOKENS, slot=0):
    chunks = {start: tokens[start : start + 200] for start in range(0, len(tokens), 200)}
    is_long = len(tokens) > runner.cache.longest_short_text
    spans = (Span(slot, start, chunk, len(chunk), is_long) for start, chunk in chunks.items())
    return np.concatenate([runner.forward([span]) for span in spans])


def divergence(exact, ours):
    exact, ours = log_softmax(exact), log_softmax(ours)
    return (np.exp(exact) * (exact - ours)).sum(axis=1)
