"""The model under check, as its users reach it."""

from dataclasses import dataclass
from typing import Any

from engines.errors import RequestError
from engines.loading.choice import Choice
from engines.prompts.text import ModelText
from server.apis.openai.tokens import tokenize
from server.client.local import LocalClient
from server.core.abilities import Abilities
from server.core.context import Answer, Handler
from server.core.validation import Json
from server.report import SkippedError

_QUOTED_CHARACTERS = 40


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
