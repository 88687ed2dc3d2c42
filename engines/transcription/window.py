"""All that is said in one window. It tries again where the model loops, or stops too soon."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from engines.audio.spectrogram import FRAME_RATE, features_of
from engines.audio.windows import Window
from engines.transcription.search import Attempt, Steps, search
from engines.transcription.silence import Impression
from engines.transcription.tokens import FRAMES_A_TIMESTAMP, WhisperTokens
from engines.transcription.types import Asked, Heard, Segment
from engines.transcription.words import with_words
from engines.types import RecognizerRunner

_HIGHER_TEMPERATURES = (0.2, 0.4, 0.6, 0.8, 1.0)
_LEAST_LOGPROB = -1.0
_SHORTEST_HALVED = 8 * FRAME_RATE
_LEAST_REST = FRAME_RATE // 4
"""Of active frames, for which the rest of a window is heard again."""
_LEAST_UNANNOUNCED_REST = 2 * FRAME_RATE
"""The same, where the model took its text to be whole."""


class _Passage(NamedTuple):
    """In frames from the window's start, and by place among the attempt's tokens."""

    start: int
    end: int | None
    tokens: slice


@dataclass
class WindowDecoder:
    runner: RecognizerRunner
    tokens: WhisperTokens
    slot: int
    asked: Asked
    language: str | None = None

    def run(self, window: Window) -> Steps[Heard]:
        segments, waiting = list[Segment](), [window]
        while waiting:
            found, left = yield from self._hear(waiting.pop(0))
            segments += found
            waiting[:0] = filter(None, map(Window.trimmed, left))
        reached = (window.start + len(window)) / FRAME_RATE
        return Heard(reached, segments, self.language if segments else None)

    def _hear(self, window: Window) -> Steps[tuple[list[Segment], list[Window]]]:
        """And the parts that are still to be heard."""
        own, asked = self.tokens, self.asked
        logits = self.runner.hear(self.slot, features_of(window.power), own.start)
        impression, is_short = Impression.of(logits, own), len(window) < _SHORTEST_HALVED
        language = self.language or max(asked.languages, key=impression.languages.__getitem__)
        opening = own.opening(language, translates=asked.translates)
        prompt = own.after(asked.prompt) + opening
        most = self.runner.context - max(len(prompt), len(opening) + 1)
        attempts = [(yield from search(own, self.slot, prompt, most, asked.temperature))]
        if impression.belies(attempts[0], window, is_last_chance=is_short):
            return [], []
        if attempts[0].repeats and not is_short:
            # That breaks a loop as a higher temperature would, and keeps what really repeats.
            pause = window.pause_between(len(window) // 3, 2 * len(window) // 3)
            return [], [window.part(0, pause), window.part(pause)]
        for temperature in _HIGHER_TEMPERATURES:
            if temperature > asked.temperature and _has_failed(attempts[-1]):
                attempts.append((yield from search(own, self.slot, prompt, most, temperature)))
        best = max(attempts, key=lambda each: (not each.repeats, each.avg_logprob))
        passages, rest = _finished(best, [*_passages(best.tokens, own.first_timestamp)], window)
        if segments := [*self._segments(best, passages, window, impression.no_speech)]:
            self.language = language
            if asked.times_words:
                segments = with_words(
                    segments, window, self.runner, self.slot, own, language, opening
                )
        return segments, rest

    def _segments(
        self, attempt: Attempt, passages: Sequence[_Passage], window: Window, silence: float
    ) -> Iterator[Segment]:
        for start, end, places in passages:
            if any(map(str.isalnum, text := self.tokens.text(attempt.tokens[places]))):
                frames = (
                    min(at, len(window)) for at in (start, len(window) if end is None else end)
                )
                start_time, end_time = ((window.start + at) / FRAME_RATE for at in frames)
                yield Segment(
                    start_time,
                    end_time,
                    text.rstrip(),
                    attempt.tokens[places],
                    [*map(self.tokens.piece, attempt.tokens[places])],
                    attempt.logprobs[places],
                    window.start,
                    attempt.temperature,
                    attempt.avg_logprob,
                    attempt.compression_ratio,
                    silence,
                )


def _has_failed(attempt: Attempt) -> bool:
    return attempt.repeats or attempt.avg_logprob < _LEAST_LOGPROB


def _passages(tokens: Sequence[int], first_timestamp: int) -> Iterator[_Passage]:
    """The last may have no end, and then no text either."""
    places = [place for place, token in enumerate(tokens) if token >= first_timestamp]
    frames = [(tokens[place] - first_timestamp) * FRAMES_A_TIMESTAMP for place in places]
    for n in range(0, len(places), 2):
        is_closed = n + 1 < len(places)
        text = slice(places[n] + 1, places[n + 1] if is_closed else len(tokens))
        yield _Passage(frames[n], frames[n + 1] if is_closed else None, text)


def _finished(
    attempt: Attempt, passages: list[_Passage], window: Window
) -> tuple[list[_Passage], list[Window]]:
    """Those to keep, and any rest of the window."""
    *earlier, last = passages
    is_open = last.end is None and (not attempt.is_complete or not attempt.tokens[last.tokens])
    if is_open and earlier:
        passages, least = earlier, _LEAST_REST
    else:
        least = _LEAST_UNANNOUNCED_REST
    rest = window.part(end) if (end := passages[-1].end) else None
    return passages, [rest] if rest and rest.is_active.sum() >= least else []
