"""Whether a text was made up for a sound that is no speech, such as typing, wind or music.

The limits lie between what tiny, base, small and turbo give for such sounds, and for single words
and speech in noise. Where the two meet, the text stays.
"""

import math
from dataclasses import dataclass

import numpy as np

from engines.audio.spectrogram import FRAME_RATE
from engines.audio.windows import Window
from engines.generation.sampling import log_softmax
from engines.transcription.search import Attempt
from engines.transcription.tokens import WhisperTokens
from engines.types import Logits

_LIKELY, _POSSIBLE = 0.6, 0.3
_UNSURE_LOGPROB, _GUESSED_LOGPROB = -0.6, -1.3
_FEW_TOKENS = 10
_LONG_SOUND = 4 * FRAME_RATE
_LEAST_CONFIDENCE, _LEAST_IN_A_LONG_SOUND = 0.05, 0.25


@dataclass(frozen=True)
class Detection:
    """What the model makes of a window before it writes."""

    no_speech: float
    """Its probability. From large-v3 on, that is next to 0 for any sound."""
    languages: dict[str, float]
    """Their probabilities, which sum to 1."""

    @classmethod
    def of(cls, logits: Logits, own: WhisperTokens) -> "Detection":
        among = log_softmax(logits[:, [*map(own.language_id, own.languages)]])[0]
        no_speech = math.exp(log_softmax(logits)[0, own.no_speech])
        return cls(no_speech, dict(zip(own.languages, np.exp(among).tolist(), strict=True)))

    def is_hallucination(self, attempt: Attempt, window: Window, *, is_last_chance: bool) -> bool:
        """A loop may hide speech, until its window is too short to be halved."""
        if self.no_speech > _LIKELY and (attempt.repeats or attempt.avg_logprob < _UNSURE_LOGPROB):
            return True
        is_loop = attempt.repeats and is_last_chance
        few = _FEW_TOKENS * (2 if attempt.avg_logprob < _GUESSED_LOGPROB else 1)
        if not (is_loop or len(attempt.tokens) <= few):
            return False
        confidence = max(self.languages.values()) * math.exp(attempt.first_word_logprob)
        is_long = window.is_active.sum() > _LONG_SOUND
        least = _LEAST_IN_A_LONG_SOUND if is_long else _LEAST_CONFIDENCE
        return confidence < least or (is_loop and self.no_speech > _POSSIBLE)
