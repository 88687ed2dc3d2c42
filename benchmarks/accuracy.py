"""How far a quantised model's predictions are from its fp32 self."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.bare_model import open_runner
from engines.files.sources import locate
from engines.generation.sampling import log_softmax
from engines.options import ModelSpec
from engines.types import STEP_TOKENS, Logits, Span
from tokenizers_ext.tokenizer import Tokenizer

TEXTS = Path(__file__).with_name("accuracy.json")


def mean_kl(spec: ModelSpec) -> float:
    """KL(fp32 ‖ the spec's dtype) of the next token, in nats, over every position of the texts."""
    exact = _logprobs(replace(spec, engine="auto", dtype="fp32"))
    return float((np.exp(exact) * (exact - _logprobs(spec))).sum(axis=1).mean())


def _logprobs(spec: ModelSpec) -> Logits:
    files = locate(spec.source)
    tokenizer = Tokenizer.load(files.folder)
    runner = open_runner(spec)
    rows = []
    for text in json.loads(TEXTS.read_bytes()).values():
        tokens = tokenizer.encode(text)
        for start in range(0, len(tokens), STEP_TOKENS):
            chunk = tokens[start : start + STEP_TOKENS]
            rows.append(log_softmax(runner.forward([Span(0, start, chunk, len(chunk))])))
    return np.concatenate(rows)
