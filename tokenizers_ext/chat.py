"""Conversations to prompts, through the model's own template."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, cast

from tokenizers_ext.errors import ChatTemplateError
from tokenizers_ext.tokenizer import Tokenizer

Message = Mapping[str, Any]

_PROBE = "tokenmill-probe"


class ChatTemplate:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        source = tokenizer.pretrained.chat_template
        self._source: str | None = source.get("default") if isinstance(source, dict) else source
        self._knows_developer = bool(re.search(r"""["']developer["']""", self._source or ""))
        self._has_thinking_switch = "enable_thinking" in (self._source or "")
        self.always_thinks = "<think>" in (self._source or "") and not self._has_thinking_switch

    def encode(self, messages: Sequence[Message], *, no_thinking: bool = False) -> list[int]:
        """The prompt for the assistant's next turn. Control tokens in messages stay text."""
        if not self._knows_developer:
            messages = [
                {**m, "role": "system"} if m["role"] == "developer" else m for m in messages
            ]
        switches = {"enable_thinking": False} if no_thinking else {}
        ids = self._apply(
            messages, add_generation_prompt=True, sanitize_control_tokens=True, **switches
        )
        if not ids:
            raise ChatTemplateError("The model's chat template made nothing of these messages.")
        return cast(list[int], ids)

    @cached_property
    def end_of_turn_id(self) -> int | None:
        """The control token that closes an assistant turn. Config files often leave it out."""
        text = self._probe(
            {"role": "user", "content": "?"}, {"role": "assistant", "content": _PROBE}
        )
        for id_ in self._tokenizer.encode(text.partition(_PROBE)[2]):
            if id_ in self._tokenizer.special_ids:
                return id_
            if self._tokenizer.token_bytes[id_].strip():
                break
        return None

    @cached_property
    def shows_names(self) -> bool:
        """Whether a message's `name` reaches the prompt."""
        return _PROBE in self._probe({"role": "user", "content": "?", "name": _PROBE})

    def _probe(self, *messages: Message) -> str:
        try:
            return cast(str, self._apply(messages, tokenize=False))
        except ChatTemplateError:
            return ""

    def _apply(self, messages: Sequence[Message], **options: Any) -> object:
        if self._source is None:
            raise ChatTemplateError(
                "This model has no chat template. Serve its instruct variant, "
                "or put a chat_template.jinja in its folder."
            )
        try:
            return self._tokenizer.pretrained.apply_chat_template(
                [dict(message) for message in messages],
                chat_template=self._source,
                return_dict=False,
                **options,
            )
        except Exception as error:  # A template is a program: it may raise anything.
            raise ChatTemplateError(
                f"The model's chat template refused the messages: {error}"
            ) from error
