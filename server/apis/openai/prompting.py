"""The fields that shape a prompt in both chat and responses."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

from engines.prompts.conversation import (
    Conversation,
    Message,
    Templating,
    Thinking,
    Truncation,
    Wording,
)
from engines.prompts.tools import Toolbox
from server.apis.openai.output import OtherOutputs
from server.apis.openai.sampling import TokenLimit, smallest_limit
from server.http.exchange import Exchange

WORDING = Wording(too_long="Shorten it, or set 'truncation' to 'auto' to drop old turns.")


class Prompting(OtherOutputs):
    model: str | None = None
    parallel_tool_calls: bool = True
    schema_in_prompt: bool | Literal["auto"] | None = None
    chat_template: str = ""
    chat_template_kwargs: dict[str, Any] = {}
    truncation: Literal["auto", "disabled"] = "disabled"
    max_tokens: TokenLimit | None = None
    max_completion_tokens: TokenLimit | None = None
    n_predict: TokenLimit | None = None

    @property
    def reply_limit(self) -> int | None:
        return smallest_limit(self.max_tokens, self.max_completion_tokens, self.n_predict)

    async def served(self, exchange: Exchange) -> str:
        """The model's name. Its entry decides on truncation, where the request does not."""
        name = await exchange.model_name(self.model)
        if "truncation" not in self.model_fields_set:
            self.truncation = exchange.registry.entry(name).spec.truncation
        return name

    def _conversation_of(
        self, messages: Sequence[Message], tools: Toolbox, thinking: Thinking | None
    ) -> Conversation:
        wanted = self.format()
        return Conversation(
            messages,
            tools,
            wanted and replace(wanted, in_prompt=self.schema_in_prompt),
            thinking,
            templating=Templating(self.chat_template or None, self.chat_template_kwargs),
            truncation=Truncation(None, self.reply_limit) if self.truncation == "auto" else None,
            wording=WORDING,
        )
