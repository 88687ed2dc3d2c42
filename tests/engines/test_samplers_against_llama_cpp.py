"""Each sampler beside llama.cpp's, on a trained model's logits. `make test-gguf` runs it."""

from dataclasses import replace

import numpy as np
import pytest

from engines.sampling_params import LLAMA_CPP_ORDER, ORDER, Sampling
from engines.types import Span
from tests.engines.test_samplers import chances, sampler_of
from tests.live import SMOL
from tests.llama_cpp import NEEDS_BUILD, Chain, Library, smol_gguf
from tests.runners import loaded, open_runner

pytestmark = [pytest.mark.llama_cpp, NEEDS_BUILD]
TEXT = (
    'Anna: "The mill turns when the wind blows, and the mill turns when the river runs."\n'
    "Ben: The mill turns when the wind blows, and the miller sleeps. *He yawns* ha ha ha ha ha ha\n"
    "Anna said the mill turns when the wind blows, and the mill turns when the river runs. "
    "Anna said the mill turns when the wind blows, and nobody knows why the miller sleeps."
)
DRY = Sampling(dry_multiplier=0.8)
ALL = replace(DRY, temperature=0.8, top_k=60, top_p=0.97, min_p=0.01, typical_p=0.95)
ALL = replace(ALL, repetition_penalty=1.2, penalty_window=20, dynatemp_range=0.4)
ALL = replace(ALL, xtc_probability=1.0, xtc_threshold=0.15, min_keep=2)
CASES = {
    "dry": DRY,
    "dry, whole text": replace(DRY, dry_penalty_last_n=-1, dry_base=1.2, dry_allowed_length=1),
    "dry, short window": replace(DRY, dry_penalty_last_n=13, dry_allowed_length=0),
    "dry, long breakers": replace(DRY, dry_sequence_breakers=("wind blows", "Anna", "ill turns")),
    "xtc": Sampling(xtc_probability=1.0, xtc_threshold=0.05),
    "xtc, min_keep": Sampling(top_k=4, xtc_probability=1.0, xtc_threshold=0.05, min_keep=3),
    "typical": Sampling(typical_p=0.6),
    "typical, min_keep": Sampling(typical_p=0.1, min_keep=5),
    "top-n-sigma": Sampling(top_n_sigma=1.5),
    "top-p, min_keep": Sampling(top_p=0.3, min_keep=4),
    "min-p, min_keep": Sampling(min_p=0.3, min_keep=4),
    "dynamic temperature": Sampling(0.9, dynatemp_range=0.6, dynatemp_exponent=0.7),
    "dynamic from zero": Sampling(0.5, top_k=20, dynatemp_range=1.0, samplers=LLAMA_CPP_ORDER),
    "mirostat 1": Sampling(0.9, mirostat=1, mirostat_tau=3.0),
    "mirostat 2": Sampling(0.9, mirostat=2, mirostat_tau=3.0, mirostat_eta=0.2),
    "all, in our order": ALL,
    "all, in its order": replace(ALL, top_n_sigma=4.0, samplers=LLAMA_CPP_ORDER),
    "all, backwards": replace(ALL, samplers=ORDER[::-1]),
    "twice": replace(ALL, samplers=("top_k", "top_p", "dry", "penalties", "temperature") * 2),
}


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return Library(smol_gguf(tmp_path_factory.getbasetemp()))


@pytest.fixture(scope="module")
def read(cache_dir):
    """The text's tokens, the logits after each, and the vocabulary's bytes."""
    options = {"dtype": "q8", "cache_dir": cache_dir}
    with loaded(SMOL, **options) as model:
        tokenizer = model.text.tokenizer
    tokens = tokenizer.encode(TEXT)
    logits = open_runner(SMOL, **options).forward([Span(0, 0, tokens, len(tokens))])
    return tokens, logits, tokenizer.token_bytes


@pytest.mark.parametrize("name", CASES)
def test_each_token_has_the_same_chance(library, read, name):
    tokens, rows, token_bytes = read
    sampling, size = CASES[name], rows.shape[1]
    ours, theirs = sampler_of(sampling, [], size, token_bytes), Chain(library, sampling, size)
    plain, gaps, effects, chance = sampler_of(Sampling(), [], size), [], [], 1
    for token, logits in zip(tokens, rows, strict=True):
        if gaps or not sampling.mirostat:  # Its state follows only what was drawn.
            ours.note(token, chance)
        theirs.accept(token)
        own, (expected, drawn) = chances(ours, logits), theirs.draw(logits)
        chance = own[drawn]  # Mirostat steers by that of llama.cpp's own draw.
        gaps.append(np.abs(own - expected).sum() / 2)
        effects.append(np.abs(chances(plain, logits) - expected).sum() / 2)
    # It sums 49,152 chances in single precision, which may move a limit past one light token.
    assert np.quantile(gaps, 0.95) < 2e-4 and max(gaps) < 5e-3
    assert max(effects) > 0.2
