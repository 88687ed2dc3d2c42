"""What of a conversation reaches the prompt, by words that are sent and then looked for."""

from collections.abc import Iterator
from typing import Any

from constraints.tools.formats import FORMATS
from server.check.subject import Subject
from server.client.bodies import system_messages, user_message
from server.client.client import Json
from server.report import FaultError, Row, checked

CONVERSATION = [
    user_message("Tell me of the heron."),
    {"role": "assistant", "content": "It nests in a willow."},
    user_message("And the otter?"),
]
_PARAMETERS = {"type": "object", "properties": {"riverbank": {"type": "string"}}}
_TOOL = {
    "type": "function",
    "function": {"name": "survey", "description": "Counts birds.", "parameters": _PARAMETERS},
}
_CALL = {
    "id": "call00001",
    "type": "function",
    "function": {"name": "survey", "arguments": '{"riverbank": "meadow"}'},
}
_TOOL_LOOP = [
    CONVERSATION[0],
    {"role": "assistant", "content": "", "reasoning_content": "Ponder.", "tool_calls": [_CALL]},
    {"role": "tool", "tool_call_id": _CALL["id"], "content": "One kingfisher."},
]


def template_rows(subject: Subject) -> Iterator[Row]:
    if not subject.abilities.template:
        yield Row("Template", "None, as in a base model: it completes texts, and cannot chat")
        return
    yield checked("Template", _turns, subject)
    yield checked("System message", _system, subject)
    yield checked("Tools", _tools, subject)
    yield checked("Tool results", _results, subject)
    yield checked("Thoughts", _thoughts, subject)


def _turns(subject: Subject) -> str:
    prompt = _prompt(subject, CONVERSATION)
    if not ("heron" in _prompt(subject, CONVERSATION[:1]) and "otter" in prompt):
        raise FaultError("it loses the user's text")
    if "heron" not in prompt:
        raise FaultError("it loses the user's earlier messages")
    whose = "Set by chat_template" if subject.text.spec.chat_template else "The model's own"
    return f"{whose}; earlier replies are {_shown('willow' in prompt)}"


def _system(subject: Subject) -> str:
    if "lantern" not in _prompt(subject, [*system_messages("Carry a lantern."), CONVERSATION[0]]):
        return "Not shown"
    has_role = subject.text.prompter.template().has_system_role
    return "Shown" if has_role else "Shown in the user's turn"


def _tools(subject: Subject) -> str:
    prompt, text = _prompt(subject, CONVERSATION[:1], tools=[_TOOL]), subject.text
    if "heron" not in prompt:
        raise FaultError("with tools, the template loses the user's text")
    template = text.prompter.template(has_tools=True)
    used = text.call_format(template)
    name = next((name for name, known in FORMATS.items() if known == used), "an adapted")
    return f"{_shown('survey' in prompt and 'riverbank' in prompt).capitalize()}; {name} format"


def _results(subject: Subject) -> str:
    prompt = _prompt(subject, _TOOL_LOOP, tools=[_TOOL])
    return f"{_shown('kingfisher' in prompt).capitalize()}; calls are {_shown('meadow' in prompt)}"


def _thoughts(subject: Subject) -> str:
    if not subject.abilities.thinks:
        return "It does not think, by its template"
    is_shown = "ponder" in _prompt(subject, _TOOL_LOOP, tools=[_TOOL])
    return f"It thinks; in a tool loop, earlier thoughts are {_shown(is_shown)}"


def _prompt(subject: Subject, messages: list[Json], **fields: Any) -> str:
    tokens = subject.tokens(messages=messages, **fields)
    return str(subject.post("/detokenize", tokens=tokens)["prompt"]).lower()


def _shown(is_shown: bool) -> str:
    return "shown" if is_shown else "not shown"
