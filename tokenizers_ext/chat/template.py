"""One chat template, which gets each conversation in a shape that it can show."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from jinja2 import TemplateSyntaxError

from tokenizers_ext.chat import thoughts
from tokenizers_ext.chat.roles import fold_system_messages
from tokenizers_ext.chat.schemas import Inlined
from tokenizers_ext.chat.trials import PROBE, PROBES, TriedTemplate, trial_messages
from tokenizers_ext.chat.turns import alternating, without_lone_results
from tokenizers_ext.chat.types import Conversation, Message
from tokenizers_ext.errors import ChatTemplateError

# The renderer's own arguments.
_RESERVED = {
    *("messages", "conversations", "tools", "documents", "chat_template", "self"),
    *("add_generation_prompt", "continue_final_message", "return_assistant_tokens_mask"),
}


class Template(TriedTemplate):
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
            tools = [Inlined(tool).tool for tool in conversation.tools]
            conversation = replace(conversation, tools=tools)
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
            messages = fold_system_messages(messages, keep_first=self.has_system_role)
        is_answered = messages[-1]["role"] != "user"
        takes_first = self._takes_first_when_answered if is_answered else self.has_system_role
        if messages[0]["role"] == "system" and not takes_first:
            messages = fold_system_messages(messages, keep_first=False)
        return list(messages)

    def unshown_messages(
        self, conversation: Conversation, adapt: Callable[[Conversation], Conversation]
    ) -> Iterator[int]:
        probes = [_as_probe(message, index) for index, message in enumerate(conversation.messages)]
        with suppress(ChatTemplateError):
            shown = set(PROBES.findall(self.render(adapt(replace(conversation, messages=probes)))))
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
            self._render(Conversation(trial_messages(["user"])), parts=False)
        except ChatTemplateError as error:
            if isinstance(cause := error.__cause__, TemplateSyntaxError):
                return f"line {cause.lineno}: {cause.message}"
        return None


def _as_probe(message: Message, index: int) -> Message:
    """Some templates take all before a stray </think> for thoughts, and drop it."""
    before, closer, _ = message["content"].partition("</think>")
    is_stray = before.strip() and not before.lstrip().startswith("<think>")
    probe = f"{PROBE}{index}x{closer if is_stray else ''}"
    return {**message, "content": message["content"] and probe}
