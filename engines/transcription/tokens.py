"""The tokens by which Whisper is told its task, and tells times."""

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel, NonNegativeInt, ValidationError

from engines.errors import LoadError, UnsupportedModelError
from engines.files.model_files import ModelFiles
from engines.transcription.languages import NAMES, code_of
from tokenizers_ext.tokenizer import Tokenizer

FRAMES_A_TIMESTAMP = 2
_LEAST_MULTILINGUAL_TOKENS = 51865


class _Settings(BaseModel):
    vocab_size: int = _LEAST_MULTILINGUAL_TOKENS
    encoder_layers: int = 4
    decoder_layers: int = 4
    decoder_attention_heads: int = 6
    is_multilingual: bool | None = None
    language: str | None = None
    suppress_tokens: list[int] | None = None
    alignment_heads: list[tuple[NonNegativeInt, NonNegativeInt]] | None = None


class WhisperTokens:
    def __init__(self, tokenizer: Tokenizer, files: ModelFiles) -> None:
        try:
            own = _Settings.model_validate({**files.config.stated, **files.generation_config})
        except ValidationError as error:
            raise LoadError.in_file(files.SAMPLING_SOURCE, error) from error
        self._tokenizer = tokenizer
        self.end, self.start = self._id("endoftext"), self._id("startoftranscript")
        self._previous, self._untimed = self._id("startofprev"), self._id("notimestamps")
        self.no_speech = self._id("nospeech", "nocaptions")
        self.first_timestamp = self._untimed + 1
        if own.vocab_size <= self.first_timestamp:
            raise UnsupportedModelError("its tokenizer has more tokens than its weights")
        is_multilingual = own.is_multilingual
        if is_multilingual is None:
            is_multilingual = own.vocab_size >= _LEAST_MULTILINGUAL_TOKENS
        found = {code: tokenizer.token_to_id(f"<|{code}|>") for code in NAMES if is_multilingual}
        self._languages = {code: id_ for code, id_ in found.items() if id_ is not None}
        self.languages = [*self._languages] or ["en"]
        tuned = code_of((own.language or "").strip("<|>"))
        self.tuned_language = tuned if tuned in self.languages else None
        # Turbo and the distilled ones learned only to transcribe, and do that whatever is asked.
        self.translates = is_multilingual and own.decoder_layers >= own.encoder_layers
        symbols = [id_ for id_ in own.suppress_tokens or () if 0 <= id_ < self.end]
        self.suppressed = np.array([*symbols, *range(self.end + 1, self.first_timestamp)])
        self.alignment_heads = [
            (layer, head)
            for layer, head in dict.fromkeys(own.alignment_heads or ())
            if layer < own.decoder_layers and head < own.decoder_attention_heads
        ]

    def language_id(self, code: str) -> int:
        return self._languages.get(code, self.start)

    def opening(self, language: str, *, translates: bool = False) -> list[int]:
        if not self._languages:
            return [self.start]
        task = self._id("translate" if translates else "transcribe")
        return [self.start, self._languages[language], task]

    def after(self, prompt: Sequence[int]) -> list[int]:
        return [self._previous, *prompt] if prompt else []

    def untimed(self, opening: Sequence[int], text: Sequence[int]) -> list[int]:
        return [*opening, self._untimed, *text]

    def transcript(self, text: str) -> list[int]:
        language = "en" if "en" in self.languages else self.languages[0]
        return [*self.opening(language), self.first_timestamp, *self.encode(text)]

    def encode(self, text: str) -> list[int]:
        """What is spelled like a control token stays text."""
        return self._tokenizer.encode(" " + text.strip().replace("<|", "< |"))

    def piece(self, token: int) -> bytes:
        return self._tokenizer.token_bytes[token] if token < self.end else b""

    def text(self, tokens: Sequence[int]) -> str:
        return b"".join(map(self.piece, tokens)).decode(errors="replace")

    def _id(self, *names: str) -> int:
        for name in names:
            if (id_ := self._tokenizer.token_to_id(f"<|{name}|>")) is not None:
                return id_
        raise UnsupportedModelError(f"its tokenizer lacks Whisper's token <|{names[0]}|>")
