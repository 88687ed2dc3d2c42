"""A loaded model that speaks."""

import asyncio
from collections.abc import AsyncGenerator, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from engines.audio.decoding import Samples
from engines.audio.encoding import AudioFormat, encoded
from engines.audio.threads import pieces_of
from engines.errors import ShuttingDownError
from engines.types import Voice, Voices


class Speaker:
    """One sentence is made at a time, on all cores. Requests take turns."""

    cache_bytes = 0

    def __init__(self, voices: Voices) -> None:
        self.voices = voices
        self._thread, self._is_closed = ThreadPoolExecutor(1, "speak"), False
        self._downloader = ThreadPoolExecutor(1, "voices")

    async def voice(self, name: str) -> Voice:
        if not self.voices.is_here(name):
            await asyncio.wrap_future(self._downloader.submit(self.voices.fetch, name))
        return await asyncio.wrap_future(self._thread.submit(self.voices.voice, name))

    def speak(
        self, voice: Voice, speaker: int | None, text: str, audio_format: AudioFormat, speed: float
    ) -> AsyncGenerator[bytes]:
        """Sentence by sentence."""

        def sentences() -> Iterator[Samples]:
            # A file with no sound at all is no file to most players.
            spoken, silence = voice.sentences(text, speaker), np.zeros(voice.rate // 4, np.float32)
            sentence: Samples | None = next(spoken, silence)
            while sentence is not None:
                yield sentence
                if self._is_closed:
                    raise ShuttingDownError
                sentence = next(spoken, None)

        return pieces_of(encoded(sentences(), voice.rate, audio_format, speed), self._thread)

    def close(self) -> None:
        """Its threads end once nothing holds it."""
        self._is_closed = True
