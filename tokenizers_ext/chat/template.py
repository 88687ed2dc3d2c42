"""One chat template, rendered by transformers, and what trials show that it can do."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

from jinja2 import TemplateSyntaxError

from tokenizers_ext.chat import thoughts
from tokenizers_ext.chat.roles import fold_system_messages
from tokenizers_ext.chat.schemas import Inlined
from tokenizers_ext.chat.turns import alternating, without_lone_results
from tokenizers_ext.chat.types import Conversation, Message
from tokenizers_ext.errors import ChatTemplateError
from tokenizers_ext.imports import LATE_IMPORT

PROBE = "tokenmillprobe"
_PROBES = re.compile(rf"{PROBE}(\d+)x")
_NAME = f"{PROBE}name"
# The renderer's own arguments.
_RESERVED = {
    *("messages", "conversations", "tools", "documents", "chat_template", "self"),
    *("add_generation_prompt", "continue_final_message", "return_assistant_tokens_mask"),
}
_ANY_TOOL = {"type": "function", "function": {"name": "f", "description": "", "parameters": {}}}
_COMPLAINT_CHARACTERS = 500


class Template:
    def __init__(self, source: str, tokens: Mapping[str, str]) -> None:
        with LATE_IMPORT:
            from transformers.utils.chat_template_utils import render_jinja_template

        self.source = source
        self._render_jinja = render_jinja_template
        self._tokens = tokens
        self._words = frozenset(re.findall(r"\w+", source))
        self._knows_developer = bool(re.search(r"""["']developer["']""", source))

    def render(self, conversation: Conversation) -> str:
        if taken := conversation.chat_template_kwargs.keys() & {*_RESERVED, *self._tokens}:
            raise ChatTemplateError(
                f"'chat_template_kwargs' cannot set '{min(taken)}'. Remove it.",
                "chat_template_kwargs",
            )
        if self._needs_tools and not conversation.tools:
            raise ChatTemplateError(
                "This chat template is only for requests with 'tools'.", "tools"
            )
        try:
            return self._render_with_instructions(conversation)
        except ChatTemplateError:
            with suppress(ChatTemplateError):
                messages = alternating(self._placed(conversation.messages))
                return self._render_with_instructions(replace(conversation, messages=messages))
            raise

    def _render_with_instructions(self, conversation: Conversation) -> str:
        if conversation.tools and self._hides_definitions:
            conversation = replace(
                conversation, tools=[Inlined(t).tool for t in conversation.tools]
            )
        messages = self._placed(conversation.messages)
        if any(m.get("tool_calls") and m["content"] for m in messages) and self._delays_preambles:
            messages = [thoughts.with_preamble(m) if m.get("tool_calls") else m for m in messages]
        return self._render(replace(conversation, messages=messages), parts=self._needs_parts)

    def _placed(self, messages: Sequence[Message]) -> list[Message]:
        """With its instructions where this template takes them."""
        if any(message["role"] == "tool" for message in messages) and self._drops_lone_results:
            messages = list(without_lone_results(messages))
        has_later_developer = any(message["role"] == "developer" for message in messages[1:])
        if not self._knows_developer or (has_later_developer and not self._takes_later_developer):
            messages = [
                {**m, "role": "system"} if m["role"] == "developer" else m for m in messages
            ]
        if any(message["role"] == "system" for message in messages[1:]) and not self._takes_later:
            messages = fold_system_messages(messages, keep_first=self._takes_first)
        is_answered = messages[-1]["role"] != "user"
        takes_first = self._takes_first_when_answered if is_answered else self._takes_first
        if messages[0]["role"] == "system" and not takes_first:
            messages = fold_system_messages(messages, keep_first=False)
        return list(messages)

    def reads(self, name: str) -> bool:
        return name in self._words

    def unshown_messages(
        self, conversation: Conversation, adapt: Callable[[Conversation], Conversation]
    ) -> Iterator[int]:
        probes = [_as_probe(message, index) for index, message in enumerate(conversation.messages)]
        with suppress(ChatTemplateError):
            shown = set(_PROBES.findall(self.render(adapt(replace(conversation, messages=probes)))))
            yield from (n for n, m in enumerate(probes) if m["content"] and str(n) not in shown)

    def unused_fields(self, conversation: Conversation) -> Iterator[str]:
        messages = conversation.messages
        if self._demands_turns and alternating(placed := self._placed(messages)) != placed:
            yield "messages[].role"
        if any(m.get("name") and m["role"] != "tool" for m in messages) and not self._shows_names:
            yield "messages[].name"
        shows_calls = self.reads("tool_calls") or conversation.write_calls
        if any(message.get("tool_calls") for message in messages) and not shows_calls:
            yield "messages[].tool_calls"
        has_thoughts = any(message.get(thoughts.FIELD) for message in messages)
        if has_thoughts and not (self.reads(thoughts.FIELD) or self._place_thoughts):
            yield f"messages[].{thoughts.FIELD}"
        if conversation.tools and not self.reads("tools"):
            yield "tools"
        if not all(Inlined(t).is_whole for t in conversation.tools if self._hides_definitions):
            yield "tools[].parameters"
        for key in conversation.chat_template_kwargs:
            if not self.reads(key):
                yield f"chat_template_kwargs.{key}"

    def syntax_error(self) -> str | None:
        try:
            self._render(Conversation(_trial_messages(["user"])), parts=False)
        except ChatTemplateError as error:
            if isinstance(cause := error.__cause__, TemplateSyntaxError):
                return f"line {cause.lineno}: {cause.message}"
        return None

    def text_after_a_reply(self) -> str:
        return self._trial(["user", "assistant"], self._needs_parts).partition(f"{PROBE}1x")[2]

    def texts_after_each_turn(self) -> list[str]:
        roles = ["system"] * self._takes_first + ["user", "assistant", "user"]
        return _PROBES.split(self._trial(roles, self._needs_parts))[2::2]

    @cached_property
    def _needs_tools(self) -> bool:
        for tools in ([], [_ANY_TOOL]):
            with suppress(ChatTemplateError):
                self._render(Conversation(_trial_messages(["user"]), tools), parts=False)
                return bool(tools)
        return False

    @cached_property
    def _needs_parts(self) -> bool:
        """Templates of models that see images may take content only as a list."""
        return PROBE not in self._trial(["user"], False) and PROBE in self._trial(["user"], True)

    @cached_property
    def _place_thoughts(self) -> Callable[[Message], Message] | None:
        """For a template that shows them, but not from the usual field."""
        user, reply = _trial_messages(["user", "assistant"])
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
        user, reply, result = _trial_messages(["user", "assistant", "tool"])
        call = {"id": "a" * 9, "type": "function", "function": {"name": "f", "arguments": {}}}
        messages = [user, {**reply, "tool_calls": [call]}, {**result, "tool_call_id": call["id"]}]
        with suppress(ChatTemplateError):
            shown = self._render(Conversation(messages, [_ANY_TOOL]), parts=self._needs_parts)
            return _PROBES.findall(shown) == ["0", "2", "1"]
        return False

    @cached_property
    def _hides_definitions(self) -> bool:
        inner = {"type": "object", "properties": {_NAME: {"type": "string"}}}
        members = {f"{PROBE}key": {"$ref": "#/$defs/inner"}}
        schema = {"type": "object", "properties": members, "$defs": {"inner": inner}}
        tool = {
            "type": "function",
            "function": {"name": "f", "description": "", "parameters": schema},
        }
        with suppress(ChatTemplateError):
            trial = Conversation(_trial_messages(["user"]), [tool])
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
    def _takes_first(self) -> bool:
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

    def _shows_all(self, *roles: str) -> bool:
        return len(set(_PROBES.findall(self._trial(roles, self._needs_parts)))) == len(roles)

    def _trial(self, roles: Sequence[str], parts: bool, **fields: str) -> str:
        messages = [{**message, **fields} for message in _trial_messages(roles)]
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
        if parts and isinstance(message["content"], str):
            return {**message, "content": [{"type": "text", "text": message["content"]}]}
        return message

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


def _trial_messages(roles: Sequence[str]) -> list[Message]:
    return [{"role": role, "content": f"{PROBE}{index}x"} for index, role in enumerate(roles)]


def _as_probe(message: Message, index: int) -> Message:
    """Some templates take all before a stray </think> for thoughts, and drop it."""
    before, closer, _ = message["content"].partition("</think>")
    is_stray = before.strip() and not before.lstrip().startswith("<think>")
    probe = f"{PROBE}{index}x{closer if is_stray else ''}"
    return {**message, "content": message["content"] and probe}
