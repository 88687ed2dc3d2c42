"""The model under check, as its users reach it, and the texts on which it is measured."""

import json
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from engines.errors import RequestError
from engines.loading.choice import Choice
from engines.prompts.text import ModelText
from server.apis.openai.tokens import tokenize
from server.client.local import LocalClient
from server.config.problems import ConfigError
from server.core.abilities import Abilities
from server.core.context import Answer, Handler
from server.core.validation import Json
from server.report import SkippedError

_QUOTED_CHARACTERS = 40
TEXTS = Path(__file__).with_name("texts.json")
MOST_CHARACTERS, MOST_TOKENS = 8000, 1024
_PASSAGE_CHARACTERS = 300


@dataclass(frozen=True)
class Subject:
    client: LocalClient
    choice: Choice
    text: ModelText
    abilities: Abilities

    def ask(self, handler: Handler[Answer], **body: Any) -> Json:
        try:
            answer = self.client.call(handler, {"model": self.choice.spec.name, **body})
        except RequestError as error:
            if error.code == "context_length_exceeded":
                raise self.short_context() from error
            raise
        assert isinstance(answer, dict)
        return answer

    def tokens(self, **body: Any) -> list[int]:
        """Of a `prompt`, or of `messages`."""
        return list(self.ask(tokenize, **body)["tokens"])

    def need_template(self) -> None:
        if not self.abilities.template:
            raise SkippedError("it has no chat template")

    def short_context(self) -> SkippedError:
        return SkippedError(f"a context of {self.text.context} tokens is too short")


def quoted(reply: str) -> str:
    """Its start. Only ASCII has one width in every terminal."""
    words = " ".join(reply.split()).encode("ascii", "replace").decode()
    return f'"{words[:_QUOTED_CHARACTERS]}{"..." * (len(words) > _QUOTED_CHARACTERS)}"'


@dataclass(frozen=True)
class Texts:
    """None of them is a calibration text."""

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
