"""Whether replies end, follow their prompt, keep to a schema, call a tool and follow an image."""

import io
import json
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import jsonschema_rs
from PIL import Image, ImageDraw

from server.apis.openai.chat.completion import complete_chat
from server.apis.openai.completions import complete_text
from server.check.subject import Subject, quoted
from server.client.bodies import held_to, image_part, user_message
from server.core.context import Answer, Handler
from server.core.validation import Json
from server.report import FaultError, Row, SkippedError, checked

_REPLY_TOKENS = 200
_QUESTIONS = ("What is the capital of France?", "Say hello.", "What is 2 + 2?")
_ANSWER = {"role": "assistant", "content": "The capital of France is Paris."}
# Bounded, so that the mask ends the reply of any model.
_SCHEMA = {
    "type": "object",
    "properties": {"city": {"enum": ["Oslo", "Lima"]}, "days": {"enum": [1, 2, 3]}},
    "required": ["city", "days"],
    "additionalProperties": False,
}
_FORECAST = "What will the weather be in Oslo for the next 2 days?"
_TOOL = {"name": "get_forecast", "description": "The weather in a city.", "parameters": _SCHEMA}
WORDS = ("lamp", "tiger", "onion", "cloud", "piano", "shoe", "river", "coin", "moth", "brick")
_COLOURS = ("red", "green", "blue")


def reply_rows(subject: Subject) -> Iterator[Row]:
    yield checked("Replies end", _ending, subject)
    yield checked("Recall", _recall, subject)
    yield checked("Schema", _schema, subject)
    yield checked("Tool call", _tool_call, subject)
    yield checked("Image", _image, subject)


def _ending(subject: Subject) -> str:
    subject.need_template()
    template = subject.text.templates.select()
    marker = next(iter(template.text_after_a_reply().split()), "")
    for question in _QUESTIONS:
        reply = _chat(subject, [user_message(question)])
        content = reply["message"]["content"] or ""
        if marker.startswith(("<", "[")) and marker in content:
            raise FaultError(f"it wrote {quoted(marker)} as text, which should end its turn")
        if reply["finish_reason"] == "stop":
            return f"Yes: {quoted(content)}"
    # A wordy model, or one that thinks where we cannot bound it, still knows a finished answer.
    finished = _chat(subject, [user_message(_QUESTIONS[0]), _ANSWER], continue_final_message=True)
    if finished["finish_reason"] == "stop":
        return f"After a finished answer; its own run past {_REPLY_TOKENS} tokens"
    raise FaultError(f"none ended in {_REPLY_TOKENS} tokens, even after a finished answer")


def _recall(subject: Subject) -> str:
    """Any trained model can, and hardly one whose layers or positions we have got wrong."""
    listed, word = ", ".join(WORDS), f"({'|'.join(sorted(WORDS))})"
    fields: Json = {"structured_outputs": {"regex": f" ?{word}(, {word}){{{len(WORDS) - 1}}}"}}
    prompt = f"A list of words: {listed}.\nThe same list again:"
    replies = [_choice(subject, complete_text, prompt=prompt, **fields)["text"]]
    if subject.abilities.template:  # Some models make sense only in a chat.
        asked = user_message(f"Repeat these words in the same order: {listed}")
        replies.append(_chat(subject, [asked], **fields)["message"]["content"] or "")
    steps = {*pairwise(WORDS)}
    right = max(len(steps & {*pairwise(reply.strip().split(", "))}) for reply in replies)
    found = f"repeating a list, it finds the next word {right} times of {len(steps)}"
    if 2 * right < len(steps):
        raise FaultError(found)
    return found.capitalize()


def _schema(subject: Subject) -> str:
    asked = f"{_FORECAST} Give the city and the days as JSON."
    if subject.abilities.template:
        content = _chat(subject, [user_message(asked)], **held_to(_SCHEMA))["message"]["content"]
    else:
        content = _choice(subject, complete_text, prompt=asked, **held_to(_SCHEMA))["text"]
    return f"Kept: {_valid(content or '')}"


def _tool_call(subject: Subject) -> str:
    subject.need_template()
    messages = [user_message(_FORECAST)]
    tools = {"tools": [{"type": "function", "function": _TOOL}], "parallel_tool_calls": False}
    message = _chat(subject, messages, tool_choice="required", **tools)["message"]
    calls = [call["function"] for call in message.get("tool_calls") or ()]
    if [call["name"] for call in calls] != [_TOOL["name"]]:
        raise FaultError(f"one was required, and the reply is {quoted(message['content'] or '')}")
    _valid(calls[0]["arguments"])
    free = _chat(subject, messages, max_tokens=64, **tools)["message"]
    if free.get("tool_calls"):
        return "Valid when required; it also calls by itself"
    return f"Valid when required; by itself it writes {quoted(free['content'] or '')}"


def _image(subject: Subject) -> str:
    if not subject.abilities.sees:
        raise SkippedError("it takes no images")
    # Held to the names, so that no model fails by its wording.
    names = "|".join(f"[{colour[0].upper()}{colour[0]}]{colour[1:]}" for colour in _COLOURS)
    fields = {"structured_outputs": {"regex": f" ?({names})"}, "logprobs": True}
    question = "What colour is the circle? Answer in one word."
    replies = [_chat(subject, [user_message(question, [_circle(c)])], **fields) for c in _COLOURS]
    if all(reply["logprobs"] == replies[0]["logprobs"] for reply in replies):
        raise FaultError("its logits do not depend on the image")
    named = [(reply["message"]["content"] or "").strip().lower() for reply in replies]
    found = f"calls circles of {', '.join(_COLOURS)}: {', '.join(named)}"
    if sum(map(str.__eq__, named, _COLOURS)) < 2:  # A guess gets one, as do swapped channels.
        raise FaultError(f"it {found}")
    return f"It {found}"


def _circle(colour: str) -> Json:
    image, file = Image.new("RGB", (256, 256), "white"), io.BytesIO()
    ImageDraw.Draw(image).ellipse((32, 32, 224, 224), colour)
    image.save(file, "PNG")
    part = image_part(file.getvalue())
    part["image_url"]["detail"] = "low"
    return part


def _valid(written: str) -> str:
    try:
        value = json.loads(written)
    except ValueError as error:
        raise FaultError(f"{quoted(written)} is no JSON") from error
    if not jsonschema_rs.is_valid(_SCHEMA, value):
        raise FaultError(f"{quoted(written)} breaks its schema")
    return json.dumps(value)


def _chat(subject: Subject, messages: list[Json], **fields: Any) -> Json:
    """Thinking is cut short, or it could take all of a reply's tokens."""
    effort: Json = {"reasoning_effort": "none"} if subject.abilities.thinks else {}
    return _choice(subject, complete_chat, messages=messages, **effort, **fields)


def _choice(
    subject: Subject, handler: Handler[Answer], max_tokens: int = _REPLY_TOKENS, **fields: Any
) -> Json:
    reply = subject.ask(handler, temperature=0, max_tokens=max_tokens, **fields)
    choice: Json = reply["choices"][0]
    if choice["finish_reason"] == "length" and reply["usage"]["completion_tokens"] < max_tokens:
        raise subject.short_context()
    return choice
