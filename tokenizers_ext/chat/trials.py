"""A chat template as transformers renders it, and what trials show that it can do."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from tokenizers_ext.chat import thoughts
from tokenizers_ext.chat.types import Conversation, Message
from tokenizers_ext.errors import ChatTemplateError
from tokenizers_ext.imports import transformers_utility

PROBE = "tokenmillprobe"
PROBES = re.compile(rf"{PROBE}(\d+)x")
_NAME = f"{PROBE}name"
_COMPLAINT_CHARACTERS = 500


def _tool_with(schema: Mapping[str, Any]) -> dict[str, Any]:
    return {"type": "function", "function": {"name": "f", "description": "", "parameters": schema}}


_ANY_TOOL = _tool_with({})
_ANY_CALL = {"id": "a" * 9, "type": "function", "function": {"name": "f", "arguments": {}}}


class TriedTemplate:
    def __init__(self, source: str, tokens: Mapping[str, str]) -> None:
        self.source = source
        self._render_jinja = transformers_utility("chat_template_utils").render_jinja_template
        self._tokens = tokens
        self._words = frozenset(re.findall(r"\w+", source))
        self._knows_developer = bool(re.search(r"""["']developer["']""", source))
        self._roles_with_images: dict[tuple[str, str], bool] = {}

    def reads(self, name: str) -> bool:
        return name in self._words

    def text_after_a_reply(self) -> str:
        return self._trial(["user", "assistant"], self._needs_parts).partition(f"{PROBE}1x")[2]

    def texts_after_each_turn(self) -> list[str]:
        roles = ["system"] * self.has_system_role + ["user", "assistant", "user"]
        return PROBES.split(self._trial(roles, self._needs_parts))[2::2]

    @cached_property
    def _needs_tools(self) -> bool:
        for tools in ([], [_ANY_TOOL]):
            with suppress(ChatTemplateError):
                self._render(Conversation(trial_messages(["user"]), tools), parts=False)
                return bool(tools)
        return False

    @cached_property
    def _needs_parts(self) -> bool:
        """Templates of models that see images may take content only as a list."""
        return PROBE not in self._trial(["user"], False) and PROBE in self._trial(["user"], True)

    @cached_property
    def _place_thoughts(self) -> Callable[[Message], Message] | None:
        """For a template that shows them, but not from the usual field."""
        user, reply = trial_messages(["user", "assistant"])
        for place in () if self.reads(thoughts.FIELD) else thoughts.OTHER_PLACES:
            placed = {**place({**reply, thoughts.FIELD: _NAME}), thoughts.FIELD: ""}
            trial = Conversation([user, placed], add_generation_prompt=False)
            with suppress(ChatTemplateError):
                if self.reads("thinking") and _NAME in self._render(trial, parts=self._needs_parts):
                    return place
        return None

    @cached_property
    def _delays_preambles(self) -> bool:
        """Gemma 4's puts the text beside a call after its result, and ends the turn there."""
        with suppress(ChatTemplateError):
            trial = Conversation(_call_and_result(), [_ANY_TOOL])
            shown = self._render(trial, parts=self._needs_parts)
            return PROBES.findall(shown) == ["0", "2", "1"]
        return False

    @cached_property
    def _hides_definitions(self) -> bool:
        inner = {"type": "object", "properties": {_NAME: {"type": "string"}}}
        members = {f"{PROBE}key": {"$ref": "#/$defs/inner"}}
        schema = {"type": "object", "properties": members, "$defs": {"inner": inner}}
        tool = _tool_with(schema)
        with suppress(ChatTemplateError):
            trial = Conversation(trial_messages(["user"]), [tool])
            shown = self._render(trial, parts=self._needs_parts)
            return f"{PROBE}key" in shown and _NAME not in shown
        return False

    @cached_property
    def _drops_lone_results(self) -> bool:
        return self.reads("tool_calls") and not self._shows_all("user", "tool")

    @cached_property
    def _demands_turns(self) -> bool:
        return self._shows_all("user") and not self._shows_all("user", "user")

    @cached_property
    def _shows_names(self) -> bool:
        return _NAME in self._trial(["user"], self._needs_parts, name=_NAME)

    @cached_property
    def has_system_role(self) -> bool:
        return self._shows_all("system", "user") or not self._shows_all("user")

    @cached_property
    def _takes_first_when_answered(self) -> bool:
        """Mistral Nemo's shows a system message only if the user spoke last."""
        return self._shows_all("system", "user", "assistant") or not self._shows_all("user")

    @cached_property
    def _takes_later(self) -> bool:
        roles = ("system", "system", "user", "assistant", "system", "user")
        return self._shows_all(*roles) or not self._shows_all("user")

    @cached_property
    def _takes_later_developer(self) -> bool:
        return self._shows_all("system", "developer", "user", "assistant", "developer", "user")

    def _takes_images(self, role: str, placeholder: str) -> bool:
        """Qwen's refuses them in a system message, and Gemma 4's drops them from a result."""
        if (role, placeholder) not in self._roles_with_images:
            roles = {"user": [role], "assistant": ["user", role]}.get(role, [role, "user"])
            plain = _call_and_result() if role == "tool" else trial_messages(roles)
            parts = [{"type": "image"}, {"type": "text", "text": _NAME}]
            messages = [{**m, "content": parts} if m["role"] == role else m for m in plain]
            shown = ""
            with suppress(ChatTemplateError):
                trial = Conversation(messages, [_ANY_TOOL] * self._needs_tools)
                shown = self._render(trial, parts=self._needs_parts)
            is_whole = shown.count(placeholder) == 1 and _NAME in shown
            self._roles_with_images[role, placeholder] = is_whole
        return self._roles_with_images[role, placeholder]

    def _shows_all(self, *roles: str) -> bool:
        return len(set(PROBES.findall(self._trial(roles, self._needs_parts)))) == len(roles)

    def _trial(self, roles: Sequence[str], parts: bool, **fields: str) -> str:
        messages = [{**message, **fields} for message in trial_messages(roles)]
        trial = Conversation(messages, [_ANY_TOOL] * self._needs_tools, add_generation_prompt=False)
        try:
            return self._render(trial, parts=parts)
        except ChatTemplateError:
            return ""

    def _adapted(self, message: Message, conversation: Conversation, parts: bool) -> Message:
        if conversation.write_calls and (calls := message.get("tool_calls")):
            message = {**message, "content": conversation.write_calls(calls) + message["content"]}
        if message.get(thoughts.FIELD) and self._place_thoughts:
            message = self._place_thoughts(message)
        if not isinstance(content := message["content"], str):
            return message
        marks, role = conversation.images, message["role"]
        if marks and marks.numbers_in(content) and self._takes_images(role, marks.placeholder):
            return {**message, "content": marks.as_parts(content)}
        return {**message, "content": [{"type": "text", "text": content}]} if parts else message

    def _render(self, conversation: Conversation, *, parts: bool) -> str:
        messages: list[Any] = [self._adapted(m, conversation, parts) for m in conversation.messages]
        tools: list[Any] = [*conversation.tools]
        try:
            rendered = self._render_jinja(
                [messages],
                tools=tools or None,
                chat_template=self.source,
                add_generation_prompt=conversation.add_generation_prompt,
                continue_final_message=conversation.continue_final_message,
                **{**self._tokens, **conversation.chat_template_kwargs},
            )
        except Exception as error:  # A template is a program: it may raise anything.
            complaint = str(error)[:_COMPLAINT_CHARACTERS]
            raise ChatTemplateError(
                f"The model's chat template refused the messages: {complaint}"
            ) from error
        return str(rendered[0][0])


def _call_and_result() -> list[Message]:
    user, reply, result = trial_messages(["user", "assistant", "tool"])
    return [user, {**reply, "tool_calls": [_ANY_CALL]}, {**result, "tool_call_id": _ANY_CALL["id"]}]


def trial_messages(roles: Sequence[str]) -> list[Message]:
    return [{"role": role, "content": f"{PROBE}{index}x"} for index, role in enumerate(roles)]
