"""A loaded model that transcribes."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator
from dataclasses import replace
from functools import partial

from engines.audio.decoding import Recording
from engines.audio.spectrogram import FRAME_RATE, spectrogram
from engines.audio.threads import pieces_of
from engines.audio.windows import Window, windows
from engines.files.model_files import ModelFiles
from engines.prompts.text import ModelText
from engines.transcription.batcher import WindowBatcher
from engines.transcription.decoder import WindowDecoder
from engines.transcription.search import Steps
from engines.transcription.tokens import WhisperTokens
from engines.transcription.types import DecodeOptions, Heard
from engines.types import RecognizerRunner


class Transcriber:
    cache_bytes = 0
    """Its slots count among its weights and scratch."""

    def __init__(self, text: ModelText, runner: RecognizerRunner, files: ModelFiles) -> None:
        self.text, self.tokens = text, WhisperTokens(text.tokenizer, files)
        self.prompt_room = runner.context // 2 - 1
        self._runner, self._batcher = runner, WindowBatcher(runner)

    async def transcribe(
        self, recording: Recording, options: DecodeOptions
    ) -> AsyncGenerator[Heard]:
        """In order. The first window with any words runs alone, and decides the language."""
        cut = pieces_of(windows(spectrogram(recording.samples(), self._runner.mels)))
        begun, ahead, language = deque[asyncio.Future[Heard]](), 1, None
        try:
            async for item in cut:
                if isinstance(item, Window):
                    work = partial(self._decode, item, options)
                    begun.append(asyncio.wrap_future(self._batcher.submit(recording, work)))
                elif not begun:
                    yield Heard(min(item / FRAME_RATE, recording.seconds))
                while begun and (len(begun) >= ahead or begun[0].done()):
                    heard = await begun.popleft()
                    if language := language or heard.language:
                        options = replace(options, languages=[language])
                        ahead = min(2 * ahead, 2 * self._runner.slots)
                    yield heard
            while begun:
                yield await begun.popleft()
        finally:
            for future in begun:
                if not future.cancel() and not future.cancelled():
                    future.exception()  # Or asyncio would log it as lost.
            await cut.aclose()

    def close(self) -> None:
        self._batcher.close()

    def _decode(self, window: Window, options: DecodeOptions, slot: int) -> Steps[Heard]:
        return WindowDecoder(self._runner, self.tokens, slot, options).run(window)
