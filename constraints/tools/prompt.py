"""Puts tools, and earlier calls and results, in the form that a template takes."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from itertools import groupby
from typing import Any

from constraints.tools.formats import FORMATS, GENERIC, CallFormat
from constraints.tools.results import in_the_order_of_their_calls, one_call_a_turn
from tokenizers_ext.chat.roles import with_instruction
from tokenizers_ext.chat.template import Template
from tokenizers_ext.chat.types import Conversation, Message
from tokenizers_ext.errors import ChatTemplateError
from tokenizers_ext.tokenizer import Tokenizer

_NO_PARAMETERS = {"type": "object", "properties": {}}
_OFFER = """You are an expert at calling functions. You have access to these tools:
<tools>{tools}</tools>

If the user's request needs tools, reply in exactly this format, with no other text:
{example}

If it needs none, or once you have their results, answer the user in plain words."""
_EXAMPLE = [("function_name", {"argument1": "value1", "argument2": "value2"})]


@lru_cache(64)
def own_format(template: Template) -> CallFormat | None:
    """The one in which a template writes a call, if it also shows the tools and the result."""
    name, arguments, id_ = "trial_function", {"trial_key": "trial value"}, "a" * 9
    parameters = {"type": "object", "properties": {"trial_key": {"type": "string"}}}
    tool = {"name": name, "description": "Trial tool", "parameters": parameters}
    call = {"id": id_, "type": "function", "function": {"name": name, "arguments": arguments}}
    messages: list[Message] = [
        {"role": "user", "content": "a"},
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "content": "Trial result", "tool_call_id": id_, "name": name},
    ]
    with suppress(ChatTemplateError):
        text = template.render(Conversation(messages, [{"type": "function", "function": tool}]))
        if "Trial tool" in text and "Trial result" in text:
            for form in FORMATS.values():
                written = replace(form, tail="", end="").write([(name, arguments)])
                if "".join(written.split()) in "".join(text.split()):
                    return form
    return None


def format_of(template: Template, tokenizer: Tokenizer) -> CallFormat:
    """LFM2's templates show tools and results, but leave calls to whoever wrote the message."""
    is_lfm2 = template.reads("tools") and tokenizer.token_to_id(FORMATS["lfm2"].opener) is not None
    return own_format(template) or (FORMATS["lfm2"] if is_lfm2 else GENERIC)


def adapted(
    conversation: Conversation, template: Template, form: CallFormat, *, offer: bool
) -> Conversation:
    """Without `offer`, the tools are not shown where the template can do without them."""
    tools = [_completed(tool) for tool in conversation.tools]
    ordered = in_the_order_of_their_calls(conversation.messages)
    shows_calls = template.reads("tool_calls")
    if form != GENERIC and template.reads("tools") and (shows_calls or form == FORMATS["lfm2"]):
        messages = list(_for_template(ordered, form))
        is_needed = offer or any(message.get("tool_calls") for message in messages)
        if is_needed and not _can_show(template, tools):
            tools = [t if _can_show(template, [t]) else _schema_as_words(t) for t in tools]
        return replace(
            conversation,
            messages=messages,
            tools=tools if is_needed else (),
            write_calls=None if shows_calls else partial(_written, form),
        )
    messages = list(_as_text(ordered, form))
    if tools and offer:
        listed = json.dumps(tools, ensure_ascii=False)
        messages = with_instruction(
            messages, _OFFER.format(tools=listed, example=form.write(_EXAMPLE))
        )
    return replace(conversation, messages=messages, tools=())


def _written(form: CallFormat, calls: Sequence[Message]) -> str:
    return form.write([(c["function"]["name"], c["function"]["arguments"]) for c in calls])


def _completed(tool: Mapping[str, Any]) -> dict[str, Any]:
    """Some templates fail without a description or parameters."""
    function = {"name": "", "description": "", "parameters": _NO_PARAMETERS} | tool["function"]
    return {**tool, "function": function}


def _can_show(template: Template, tools: Sequence[Mapping[str, Any]]) -> bool:
    """Some walk a schema themselves, and fail on as little as the type "null"."""
    with suppress(ChatTemplateError):
        return bool(template.render(Conversation([{"role": "user", "content": "a"}], tools)))
    return False


def _schema_as_words(tool: Mapping[str, Any]) -> dict[str, Any]:
    function = tool["function"]
    schema = json.dumps(function["parameters"], ensure_ascii=False)
    description = f"{function['description']} Its parameters: {schema}"
    return {
        **tool,
        "function": function | {"description": description, "parameters": _NO_PARAMETERS},
    }


def _for_template(messages: Sequence[Message], form: CallFormat) -> Iterator[Message]:
    """Templates match a result to its call by their id, so each pair that has none gets one."""

    def new_id(id_: str | None, place: tuple[int, int]) -> str:
        if id_ and (form.id_length is None or (len(id_) == form.id_length and id_.isalnum())):
            return id_
        return hashlib.sha256((id_ or str(place)).encode()).hexdigest()[: form.id_length or 9]

    turn = 0
    for at, message in enumerate(messages if form.between else one_call_a_turn(messages)):
        if message["role"] == "tool":
            id_ = new_id(message.get("tool_call_id"), (turn, at - turn - 1))
            yield {"name": "", **message, "tool_call_id": id_}
            continue
        turn, calls = at, enumerate(message.get("tool_calls") or ())
        named = [{**call, "id": new_id(call.get("id"), (at, n))} for n, call in calls]
        yield {**message, "tool_calls": named} if named else message


def _as_text(messages: Sequence[Message], form: CallFormat) -> Iterator[Message]:
    """Results get no tags: a model that was not trained on them writes them too."""
    for is_result, run in groupby(messages, lambda message: message["role"] == "tool"):
        if is_result:
            results = (f"{m.get('name') or 'The tool'} returned: {m['content']}" for m in run)
            yield {"role": "user", "content": "\n".join(results)}
            continue
        for message in run:
            if calls := message.get("tool_calls"):
                text = _written(form, calls)
                rest = {key: value for key, value in message.items() if key != "tool_calls"}
                message = rest | {"content": f"{message['content']}\n{text}".lstrip("\n")}
            yield message
