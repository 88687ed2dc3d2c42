"""All that is said in one window. It tries again where the model loops, or leaves speech out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from engines.audio.spectrogram import FRAME_RATE, features_of
from engines.audio.windows import Window
from engines.transcription.passages import Passage, split_passages
from engines.transcription.search import Attempt, Steps, search
from engines.transcription.silence import Detection
from engines.transcription.tokens import WhisperTokens
from engines.transcription.types import DecodeOptions, Heard, Segment
from engines.transcription.words import with_words
from engines.types import RecognizerRunner

_HIGHER_TEMPERATURES = (0.4, 0.8)
_LEAST_LOGPROB = -1.0
_SHORTEST_HALVED = 8 * FRAME_RATE


@dataclass
class WindowDecoder:
    runner: RecognizerRunner
    tokens: WhisperTokens
    slot: int
    options: DecodeOptions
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
        own, options = self.tokens, self.options
        logits = self.runner.hear(self.slot, features_of(window.power), own.start)
        detection, is_short = Detection.of(logits, own), len(window) < _SHORTEST_HALVED
        language = self.language or max(options.languages, key=detection.languages.__getitem__)
        opening = own.opening(language, translates=options.translates)
        prompt = own.after(options.prompt) + opening
        most = self.runner.context - max(len(prompt), len(opening) + 1)
        attempts = [(yield from search(own, self.slot, prompt, most, options.temperature))]
        if detection.is_hallucination(attempts[0], window, is_last_chance=is_short):
            return [], []
        is_endless = attempts[0].repeats or not attempts[0].is_complete
        if is_endless and not is_short:
            # That breaks a loop as a higher temperature would, and keeps what really repeats.
            return [], window.halves()
        for temperature in _HIGHER_TEMPERATURES:
            if temperature > options.temperature and _has_failed(attempts[-1]):
                attempts.append((yield from search(own, self.slot, prompt, most, temperature)))
        best = max(
            attempts, key=lambda each: (not each.repeats, each.avg_logprob)
        ).before_its_loop()
        passages, rest = split_passages(best, own.first_timestamp, window)
        if segments := [*self._segments(best, passages, window, detection.no_speech)]:
            self.language = language
            if options.times_words:
                segments = with_words(
                    segments, window, self.runner, self.slot, own, language, opening
                )
        return segments, rest

    def _segments(
        self, attempt: Attempt, passages: Sequence[Passage], window: Window, silence: float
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
