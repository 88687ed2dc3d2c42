"""What a request adds to its messages: tools, the schema, and the switch for thinking."""

import json
from collections.abc import Iterator
from dataclasses import replace

from constraints.schema.read import FORMATS as STRING_FORMATS
from constraints.schema.walk import subschemas
from constraints.tools.formats import FORMATS, CallFormat
from constraints.tools.prompt import adapted, format_of
from engines.loading.text import ModelText
from server.apis.openai.chat.fields import PromptFields
from server.http.errors import invalid_value
from tokenizers_ext.chat.roles import with_instruction
from tokenizers_ext.chat.types import Conversation

# So that under `auto` a schema takes no more than about a third of the context.
_SCHEMA_BYTES_A_TOKEN = 1
# A format's name does not tell a small model in which order its parts come.
_FORMS = {"date": "YYYY-MM-DD", "time": "hh:mm:ssZ", "date-time": "YYYY-MM-DDThh:mm:ssZ"}
# Templates know three.
_LEVELS = {"none": "low", "minimal": "low", "xhigh": "high", "max": "high"}


class Instructions:
    def __init__(self, fields: PromptFields, conversation: Conversation, text: ModelText) -> None:
        self._fields = fields
        self._template = text.prompter.template_for(conversation)
        self.call_format: CallFormat | None = None
        if fields.offered_tools or any(m.calls or m.is_result for m in fields.messages):
            named = FORMATS.get(text.spec.tool_format)
            self.call_format = named or format_of(self._template, text.tokenizer)
        self._schema = _schema_text(fields, conversation, text)
        self._variables = self._thinking_switch()

    def apply(self, conversation: Conversation) -> Conversation:
        variables = {**self._variables, **conversation.chat_template_kwargs}
        conversation = replace(conversation, chat_template_kwargs=variables)
        if self.call_format:
            offer = self._fields.choice.mode != "none"
            conversation = adapted(conversation, self._template, self.call_format, offer=offer)
        if self._schema:
            messages = with_instruction(conversation.messages, self._schema)
            conversation = replace(conversation, messages=messages)
        return conversation

    def unused(self) -> Iterator[str]:
        if _description(self._fields) and not self._schema:
            yield "response_format.json_schema.description"

    def _thinking_switch(self) -> dict[str, bool | str]:
        if (effort := self._fields.reasoning_effort) is None:
            return {}
        thinks = effort != "none"
        if self._fields.chat_template_kwargs.get("enable_thinking", thinks) != thinks:
            problem = f"'{effort}' contradicts 'chat_template_kwargs.enable_thinking'. Remove one."
            raise invalid_value("reasoning_effort", problem)
        variables: dict[str, bool | str] = {
            "enable_thinking": thinks,
            "reasoning_effort": _LEVELS.get(effort, effort),
        }
        return {name: value for name, value in variables.items() if self._template.reads(name)}


def _schema_text(fields: PromptFields, conversation: Conversation, text: ModelText) -> str | None:
    output = fields.output
    wanted = (
        text.spec.schema_in_prompt if fields.schema_in_prompt is None else fields.schema_in_prompt
    )
    if wanted is False or not (output and output.kind == "json" and isinstance(output.value, dict)):
        return None
    shown = json.dumps(output.value, ensure_ascii=False)
    if wanted is not True:
        said = "\n".join(message["content"] for message in conversation.messages)
        if len(shown) > text.context * _SCHEMA_BYTES_A_TOKEN or not (
            _description(fields) or any(words not in said for words in _hints(output.value))
        ):
            return None
    formats = [node.get("format") for _, node in subschemas(output.value)]
    forms = [f"Write a {name} as {form}." for name, form in _FORMS.items() if name in formats]
    lines = [_description(fields), f"Answer in JSON with this schema: {shown}", *forms]
    return "\n".join(filter(None, lines))


def _description(fields: PromptFields) -> str | None:
    wrapper = fields.response_format and fields.response_format.json_schema
    return wrapper.description if wrapper else None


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
