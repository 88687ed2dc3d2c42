"""Sampling settings as llama-server reports them, in /props and in each reply."""

import math
from dataclasses import fields

from engines.sampling_params import Sampling
from engines.types import GenerationRequest
from server.apis.llama.request import RANDOM_SEED, Generating
from server.core.validation import Json

_NOT_BY_NAME = {
    "repetition_penalty",
    "penalty_window",
    "logit_bias",
    "ranks_candidates",
    "reasoning_budget",
}
_ECHOED = (
    "stop",
    "ignore_eos",
    "stream",
    "n_probs",
    "post_sampling_probs",
    "grammar",
    "timings_per_token",
)


def sampling_settings(sampling: Sampling, asked: Generating, limit: int | None) -> Json:
    own = {
        f.name: getattr(sampling, f.name) for f in fields(sampling) if f.name not in _NOT_BY_NAME
    }
    return own | {
        "seed": RANDOM_SEED if sampling.seed is None else sampling.seed,
        "top_k": max(0, sampling.top_k),
        "repeat_penalty": sampling.repetition_penalty,
        "repeat_last_n": -1 if sampling.penalty_window is None else sampling.penalty_window,
        **dict.fromkeys(["max_tokens", "n_predict"], -1 if limit is None else limit),
        **{name: getattr(asked, name) for name in _ECHOED},
    }


def generation_settings(asked: Generating, generation: GenerationRequest) -> Json:
    biases = [
        {"token": id_, "bias": bias if math.isfinite(bias) else None}
        for id_, bias in generation.sampling.logit_bias.items()
    ]
    return sampling_settings(generation.sampling, asked, generation.max_tokens) | {
        "logit_bias": biases
    }
