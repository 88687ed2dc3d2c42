"""The texts on which accuracy is measured. None of them is a calibration text."""

import json
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from engines.prompts.text import ModelText
from server.config.problems import ConfigError

TEXTS = Path(__file__).with_name("texts.json")
MOST_CHARACTERS, MOST_TOKENS = 8000, 1024
_PASSAGE_CHARACTERS = 300


@dataclass(frozen=True)
class Texts:
    each: Sequence[str]
    origin: str
    """For a report, which must hold neither a user's text nor its file's name."""

    @classmethod
    def bundled(cls) -> Self:
        return cls([*json.loads(TEXTS.read_bytes()).values()], "The bundled texts")

    @classmethod
    def read(cls, path: Path) -> Self:
        not_text = f"--text {path} is not plain text in UTF-8. Save it as that."
        try:
            with path.expanduser().open(encoding="utf-8-sig") as file:
                text = file.read(MOST_CHARACTERS)
        except OSError as error:
            raise ConfigError(f"Cannot read --text {path}: {error.strerror}.") from error
        except UnicodeError as error:
            raise ConfigError(not_text) from error
        if "\0" in text:  # UTF-16 without its mark is valid UTF-8.
            raise ConfigError(not_text)
        if not text.strip():
            raise ConfigError(f"--text {path} begins with no text. Give a file that does.")
        limit = f"its first {MOST_CHARACTERS:,} characters"
        caution = "An endlessly repeated text can upset a sound model: compare a run without --text"
        return cls([text.strip()], f"Your text, up to {limit}. {caution}")

    def tokens(self, text: ModelText) -> list[list[int]]:
        """For a decoder: each text as one sequence."""
        encoded = (text.tokenizer.encode(own, add_special_tokens=True) for own in self.each)
        return [tokens[: min(MOST_TOKENS, text.context)] for tokens in encoded if tokens]

    def passages(self) -> list[str]:
        """For an encoder. Single words too, in which no error averages out."""
        passages = [own for text in self.each for own in textwrap.wrap(text, _PASSAGE_CHARACTERS)]
        return [*passages, *(max(own.split(), key=len) for own in passages if own.split())]
