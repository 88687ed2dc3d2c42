"""What a calibration reads: short exchanges of many kinds, a picture, or some speech."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from engines.native.program import Program
from engines.native.resources import LOGITS, Step
from engines.native.steps import Steps
from engines.native.workspace import Workspace
from engines.prompts.conversation import Conversation, Message
from engines.prompts.prompt import prompt_for
from engines.prompts.template import ChatTemplateError
from engines.prompts.text import ModelText
from engines.system.cores import default_threads
from engines.types import STEP_TOKENS, Span
from engines.weights.conversion import Conversion
from tokenizers_ext.tokenizer import Tokenizer

TEXTS = Path(__file__).with_name("texts.json")
SPEECH, SPEECH_TEXT = TEXTS.with_name("speech.ogg"), TEXTS.with_name("speech.txt")
"""A model wrote the text, and Piper's en_US-ljspeech-medium read it."""
_SHORT = {0: 48, 1: 24, 3: 24}
"""By an exchange's number, its tokens in the trial."""
_HEAD_ROWS = 128


def decoder_steps(
    texts: Sequence[Sequence[list[int]]],
    program: Program,
    conversion: Conversion,
    maker: Steps | None = None,
) -> tuple[Workspace, list[Step]]:
    """A step for each batch of texts. They share the room for their logits."""
    slots, steps = count(), []
    maker = maker or Steps(conversion, program, sum(map(len, texts)))
    maker.cache.wants_snapshot = lambda slot, page: False
    for batch in texts:
        spans = [Span(next(slots), 0, own, min(_HEAD_ROWS, len(own))) for own in batch]
        room = np.empty((sum(map(len, batch)), program.width), np.float32)
        steps.append(maker.begin(spans, room, default_threads()))
    logits = max((step.rows[LOGITS] for step in steps), key=len)
    steps = [replace(s, rows={**s.rows, LOGITS: logits[: len(s.rows[LOGITS])]}) for s in steps]
    return Workspace(program, max(len(step.residual) for step in steps)), steps


def decoder_texts(text: ModelText, vocab_size: int, *, is_thorough: bool) -> list[list[list[int]]]:
    """In batches. The first is short. Every other answer stands alone, as a completion's does."""
    exchanges = json.loads(TEXTS.read_bytes())

    def tokens(index: int, length: int) -> list[int]:
        (question, answer), opening = exchanges[index], list(text.tokenizer.opening)
        if index % 2 == 0:
            with suppress(ChatTemplateError):
                asked = Conversation([Message("", "user", question)])
                whole = list(prompt_for(asked, replace(text, system=""), must_fit=False).ids)
                opening = _both_ends(whole, length // 3)
        known = [t for t in opening + text.tokenizer.encode(answer) if t < vocab_size]
        return known[: min(length, text.context)] or [0]

    short = [tokens(index, length) for index, length in _SHORT.items()]
    return [short, *([tokens(n, STEP_TOKENS)] for n in range(len(exchanges)) if is_thorough)]


def encoder_texts(tokenizer: Tokenizer, vocab_size: int, context: int) -> list[list[int]]:
    """Some are only a word or two, as queries are."""
    exchanges, room = json.loads(TEXTS.read_bytes()), context - len(tokenizer.closing)
    answers = [tokenizer.encode(exchanges[index][1])[:length] for index, length in _SHORT.items()]
    words = [
        tokenizer.encode(question)[-2 - n % 2 : -1] for n, (question, _) in enumerate(exchanges[:8])
    ]
    whole = ([*[*tokenizer.opening, *own][:room], *tokenizer.closing] for own in answers + words)
    return [[token for token in own if token < vocab_size][:context] or [0] for own in whole]


def picture(height: int, width: int) -> NDArray[np.uint8]:
    """Overlapping discs of all sizes have the edges and the flat areas of a photograph."""
    rng, (y, x) = np.random.default_rng(0), np.indices((height, width))
    pixels = np.full((height, width, 3), 255.0)
    for share in np.geomspace(0.4, 0.01, 60):
        row, column = rng.uniform(0, (height, width))
        is_inside = np.hypot(y - row, x - column) < share * width
        grain = rng.normal(0, rng.uniform(0, 15), (is_inside.sum(), 1))
        pixels[is_inside] = rng.uniform(30, 220) + rng.normal(0, 30, 3) + grain
    return pixels.clip(0, 255).astype(np.uint8)


def _both_ends(tokens: list[int], most: int) -> list[int]:
    """A template's markers stand there."""
    return tokens if len(tokens) <= most else tokens[: most // 3] + tokens[most // 3 - most :]
