"""Constraints and tools, through the OpenAI SDK and a real model."""

import json

import jsonschema
import openai
import pytest
import regex
from pydantic import BaseModel

from server.http.wire import IGNORED_FIELDS_HEADER
from tests.live import user
from tests.server.test_prompts import prompt_of
from tests.server.test_refusals import refusal


class Weather(BaseModel):
    """The weather in a city."""

    city: str
    days: int


TOOLS = [openai.pydantic_function_tool(Weather), {"type": "function", "function": {"name": "now"}}]
QUESTION = "What is the weather in Oslo for 2 days?"


def content_of(smol, text="Answer.", **fields):
    reply = smol.post(messages=user(text), max_tokens=100, temperature=0, **fields)
    [choice] = reply.raise_for_status().json()["choices"]
    assert choice["finish_reason"] == "stop"
    return choice["message"]["content"]


def test_regex_choice_and_grammars(smol):
    greek = content_of(smol, response_format={"type": "regex", "regex": r"\p{Greek}{3}"})
    assert regex.fullmatch(r"\p{Greek}{3}", greek)
    assert content_of(smol, structured_outputs={"choice": ["a.*/", "b|\n("]}) in ("a.*/", "b|\n(")
    for grammar in ('start: "x" D D\nD: /[12]/', 'root ::= "x" d d\nd ::= [12]'):
        assert content_of(smol, structured_outputs={"grammar": grammar}) in (
            "x11",
            "x12",
            "x21",
            "x22",
        )


def test_a_reply_that_is_taken_back_streams_as_the_plain_one(smol):
    schema = {"type": "array", "items": {"enum": ["red", "green", "blue"]}, "minItems": 3}
    schema["uniqueItems"] = True
    wanted = {"type": "json_schema", "json_schema": {"name": "s", "schema": schema}}
    options = {"response_format": wanted, "max_tokens": 40, "logprobs": True}
    [plain] = smol.chat("Say red, red, red.", **options).choices
    jsonschema.validate(json.loads(plain.message.content), schema)
    assert "".join(entry.token for entry in plain.logprobs.content) == plain.message.content
    chunks = smol.chat("Say red, red, red.", stream=True, **options)
    assert "".join(c.choices[0].delta.content or "" for c in chunks) == plain.message.content


def test_running_out_of_retries_is_an_error(smol):
    schema = {"type": "string", "pattern": "^(?!a|b)[ab]$"}
    response = smol.post(structured_outputs={"json": schema}, max_tokens=50)
    assert refusal(response) == (422, "retries_exhausted", None)


def test_a_schema_is_shown_for_descriptions_that_the_messages_lack(smol):
    city = {"format": "town", "description": "Where it rains"}
    wanted = {"structured_outputs": {"json": {"properties": {"city": city}}}}
    for text, fields, shown in [
        ("Hi", {}, True),
        ("Where it rains", {}, False),
        ("Where it rains", {"schema_in_prompt": True}, True),
        ("Hi", {"schema_in_prompt": False}, False),
    ]:
        assert ("town" in prompt_of(smol, messages=user(text), **wanted, **fields)) == shown
    header = smol.post(**wanted).headers[IGNORED_FIELDS_HEADER]
    assert header == "structured_outputs.properties.city.format"


@pytest.mark.parametrize("demand", [{"format": "date"}, {"pattern": "^[0-9]+$"}])
def test_a_model_is_told_of_formats_and_patterns(smol, demand):
    wanted = {"json": {"properties": {"day": demand}}}
    assert json.dumps(demand) in prompt_of(smol, messages=user("Hi"), structured_outputs=wanted)


def test_a_prediction_changes_only_the_usage(smol):
    plain = smol.chat(QUESTION, max_tokens=40)
    text = plain.choices[0].message.content
    guess = {"type": "content", "content": text.replace(" ", " zebra ", 1)}
    predicted = smol.chat(QUESTION, max_tokens=40, prediction=guess)
    details = predicted.usage.completion_tokens_details
    assert predicted.choices == plain.choices
    assert details.accepted_prediction_tokens > 15
    assert details.rejected_prediction_tokens > 0


def without_ids(message):
    calls = [(call.function.name, call.function.arguments) for call in message.tool_calls or ()]
    return message.content, calls


@pytest.mark.parametrize(
    "choice", ["auto", "none", "required", {"type": "function", "function": {"name": "Weather"}}]
)
def test_the_stream_helper_rebuilds_the_plain_reply(smol, choice):
    tools = [TOOLS[0], {"type": "function", "function": {"name": "now", "strict": True}}]
    asked = {"model": smol.model, "messages": user(QUESTION), "tools": tools, "tool_choice": choice}
    asked |= {"temperature": 0, "stop": ".", "max_tokens": 150, "parallel_tool_calls": False}
    [plain] = smol.client.chat.completions.create(**asked).choices
    with smol.client.chat.completions.stream(**asked) as stream:
        [streamed] = stream.get_final_completion().choices
    assert without_ids(streamed.message) == without_ids(plain.message)
    assert streamed.finish_reason == plain.finish_reason
    if choice != "auto":
        assert (plain.finish_reason == "tool_calls") == (choice != "none")
    if isinstance(choice, dict):
        [call] = streamed.message.tool_calls
        assert isinstance(call.function.parsed_arguments, Weather)
        result = {"role": "tool", "tool_call_id": call.id, "content": "Sleet"}
        messages = [*user(QUESTION), streamed.message, result]
        again = smol.client.chat.completions.with_raw_response.create(
            **asked | {"messages": messages}
        )
        assert IGNORED_FIELDS_HEADER not in again.headers


def test_a_call_that_is_cut_says_length(smol):
    [choice] = smol.chat(QUESTION, tools=TOOLS[:1], tool_choice="required", max_tokens=20).choices
    assert (choice.finish_reason, choice.message.content) == ("length", None)
