"""What a request adds to its messages: tools, the schema, and the switch for thinking."""

import json
from collections.abc import Iterator
from dataclasses import replace

from constraints.schema.read import FORMATS as STRING_FORMATS
from constraints.schema.walk import subschemas
from constraints.tools.formats import FORMATS, CallFormat
from constraints.tools.prompt import adapted, format_of
from engines.errors import invalid_value
from engines.loading.text import ModelText
from engines.prompts.conversation import Conversation, Format
from tokenizers_ext.chat import types as chat
from tokenizers_ext.chat.roles import with_instruction

# So that under `auto` a schema takes no more than about a third of the context.
_SCHEMA_BYTES_A_TOKEN = 1
# A format's name does not tell a small model in which order its parts come.
_FORMS = {"date": "YYYY-MM-DD", "time": "hh:mm:ssZ", "date-time": "YYYY-MM-DDThh:mm:ssZ"}
# Templates know three.
_LEVELS = {"none": "low", "minimal": "low", "xhigh": "high", "max": "high"}


class Instructions:
    def __init__(self, asked: Conversation, shown: chat.Conversation, text: ModelText) -> None:
        self._asked = asked
        self._template = text.prompter.template_for(shown)
        self.call_format: CallFormat | None = None
        if asked.tools.offered or any(m.calls or m.role == "tool" for m in asked.messages):
            named = FORMATS.get(text.spec.tool_format)
            self.call_format = named or format_of(self._template, text.tokenizer)
        self._schema = asked.format and _schema_text(asked.format, shown, text)
        self._variables = self._thinking_switch()

    def apply(self, shown: chat.Conversation) -> chat.Conversation:
        variables = {**self._variables, **shown.chat_template_kwargs}
        shown = replace(shown, chat_template_kwargs=variables)
        if self.call_format:
            offer = self._asked.tools.choice.mode != "none"
            shown = adapted(shown, self._template, self.call_format, offer=offer)
        if self._schema:
            shown = replace(shown, messages=with_instruction(shown.messages, self._schema))
        return shown

    def unused(self) -> Iterator[str]:
        if (form := self._asked.format) and form.description and not self._schema:
            yield form.description_field

    def _thinking_switch(self) -> dict[str, bool | str]:
        if not (thinking := self._asked.thinking):
            return {}
        thinks, effort = thinking.is_on, thinking.effort
        if self._asked.templating.variables.get("enable_thinking", thinks) != thinks:
            problem = "it contradicts 'chat_template_kwargs.enable_thinking'. Remove one."
            raise invalid_value(thinking.field, problem)
        variables: dict[str, bool | str] = {"enable_thinking": thinks}
        if effort:
            variables["reasoning_effort"] = _LEVELS.get(effort, effort)
        return {name: value for name, value in variables.items() if self._template.reads(name)}


def _schema_text(form: Format, conversation: chat.Conversation, text: ModelText) -> str | None:
    output = form.output
    wanted = text.spec.schema_in_prompt if form.in_prompt is None else form.in_prompt
    if wanted is False or not (output.kind == "json" and isinstance(output.value, dict)):
        return None
    shown = json.dumps(output.value, ensure_ascii=False)
    if wanted is not True:
        said = "\n".join(message["content"] for message in conversation.messages)
        if len(shown) > text.context * _SCHEMA_BYTES_A_TOKEN or not (
            form.description or any(words not in said for words in _hints(output.value))
        ):
            return None
    formats = [node.get("format") for _, node in subschemas(output.value)]
    forms = [f"Write a {name} as {form}." for name, form in _FORMS.items() if name in formats]
    lines = [form.description, f"Answer in JSON with this schema: {shown}", *forms]
    return "\n".join(filter(None, lines))


def _hints(schema: dict[str, object]) -> Iterator[str]:
    """The mask spells out the keys, so a schema with nothing else to say only distracts.

    A model that meets a format or a pattern blind has begun its value in another form.
    """
    for _, node in subschemas(schema):
        if isinstance(description := node.get("description"), str):
            yield description
        if isinstance(node.get("format"), str) and node["format"] in STRING_FORMATS:
            yield json.dumps(node["format"])
        if "pattern" in node:
            yield json.dumps(node["pattern"])
