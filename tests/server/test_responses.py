from itertools import groupby

import openai
import pytest
from openai.types.responses import ResponseStreamEvent
from pydantic import BaseModel, TypeAdapter

from server.apis.openai.responses.items import Item, as_messages
from server.http.wire import IGNORED_FIELDS_HEADER
from tests.live import events_of, user
from tests.server.test_refusals import refusal

CITY = {"type": "object", "properties": {"city": {"enum": ["Oslo"]}}, "required": ["city"]}
TOOL = {"type": "function", "name": "weather", "parameters": CITY | {"additionalProperties": False}}
CALLS = {"tools": [TOOL], "tool_choice": {"type": "function", "name": "weather"}}


def respond(server, given="Hello!", **options):
    defaults = {"model": server.model, "input": given, "temperature": 0, "max_output_tokens": 60}
    return server.client.responses.create(**defaults | options)


def post(server, **fields):
    body = {"model": server.model, "input": "Hello!", "max_output_tokens": 40, "temperature": 0}
    return server.http.post("/v1/responses", json=body | fields)


def test_a_chain_of_responses_is_the_chat_with_only_the_last_instructions(smol):
    first = respond(smol, "I am Ada.", instructions="Be a pirate.", max_output_tokens=5)
    assert (first.status, first.incomplete_details.reason) == ("incomplete", "max_output_tokens")
    second = respond(smol, "Who am I?", previous_response_id=first.id, instructions="Be brief.")
    said = {"role": "assistant", "content": first.output_text}
    messages = [
        {"role": "system", "content": "Be brief."},
        *user("I am Ada."),
        said,
        *user("Who am I?"),
    ]
    chat = smol.chat(messages=messages, max_tokens=60)
    assert second.output_text == chat.choices[0].message.content
    assert second.usage.input_tokens == chat.usage.prompt_tokens


def test_only_stored_responses_can_be_fetched_and_only_until_deleted(smol):
    kept, unkept = (respond(smol, max_output_tokens=2, store=store) for store in (True, False))
    assert smol.client.responses.retrieve(kept.id) == kept
    smol.client.responses.delete(kept.id)
    for id_ in (kept.id, unkept.id):
        with pytest.raises(openai.NotFoundError):
            smol.client.responses.retrieve(id_)
        assert refusal(post(smol, previous_response_id=id_))[2] == "previous_response_id"


@pytest.mark.parametrize(
    ("fields", "middle"),
    [
        (
            {"include": ["message.output_text.logprobs"], "stop": "."},
            "content_part.added output_text.delta output_text.done content_part.done",
        ),
        (CALLS, "function_call_arguments.delta function_call_arguments.done"),
    ],
)
def test_events_have_the_sdks_types_and_order(smol, fields, middle):
    events = events_of(post(smol, stream=True, **fields))
    for event in events:
        TypeAdapter(ResponseStreamEvent).validate_python(event)
    kinds = [
        kind for kind, _ in groupby(event["type"].removeprefix("response.") for event in events)
    ]
    assert (
        " ".join(kinds)
        == f"created in_progress output_item.added {middle} output_item.done completed"
    )
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    [item] = post(smol, **fields).json()["output"]
    written = "".join(event.get("delta", "") for event in events)
    assert written == (item.get("arguments") or item["content"][0]["text"])


def test_the_stream_helper_parses_a_typed_result(smol):
    class Answer(BaseModel):
        sure: bool

    with smol.client.responses.stream(
        model=smol.model, input="Sure?", text_format=Answer
    ) as stream:
        assert isinstance(stream.get_final_response().output_parsed, Answer)


def test_a_call_goes_back_in_by_id_or_replayed(smol):
    first = respond(smol, "Weather in Oslo?", **CALLS)
    result = {"type": "function_call_output", "call_id": first.output[0].call_id, "output": "Sleet"}
    by_id = post(smol, input=[result], previous_response_id=first.id, tools=[TOOL]).json()
    replayed = post(
        smol, input=[*user("Weather in Oslo?"), first.output[0].model_dump(), result], tools=[TOOL]
    )
    assert IGNORED_FIELDS_HEADER not in replayed.headers
    assert replayed.json()["usage"]["input_tokens"] == by_id["usage"]["input_tokens"]
    assert by_id["usage"]["input_tokens"] > first.usage.total_tokens


def test_an_assistants_items_make_one_message():
    thought = {
        "type": "reasoning",
        "summary": [],
        "content": [{"type": "reasoning_text", "text": "Hm"}],
    }
    call = {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"}
    words = {"role": "assistant", "content": "So"}
    first, second = as_messages(map(Item.model_validate, [thought, words, call, call, words]))
    assert (first.thoughts, first.text, len(first.calls)) == ("Hm", "So", 2)
    assert (second.thoughts, second.text, second.calls) == ("", "So", [])


def test_a_fault_ends_a_stream_with_an_error(smol):
    never = {
        "type": "json_schema",
        "name": "n",
        "schema": {"type": "string", "pattern": "^(?!a|b)[ab]$"},
    }
    with pytest.raises(openai.APIError, match="did not meet the schema"):
        list(respond(smol, stream=True, text={"format": never}))


@pytest.mark.parametrize(
    ("fields", "code", "param"),
    [
        ({"background": True}, "unsupported_parameter", "background"),
        ({"input": [{"type": "item_reference", "id": "a"}]}, "invalid_value", "input"),
        ({"input": []}, "invalid_value", "input"),
        ({"input": "a " * 600}, "context_length_exceeded", "input"),
        ({"tool_choice": {"type": "function", "name": "f"}}, "invalid_value", "tool_choice"),
        (
            {"tools": [TOOL | {"parameters": {"type": "x"}, "strict": True}]},
            "invalid_schema",
            "tools[0].parameters",
        ),
        (
            {"text": {"format": {"type": "json_schema"}}},
            "missing_required_parameter",
            "text.format.schema",
        ),
    ],
)
def test_refusals_name_this_routes_fields(smol, fields, code, param):
    assert refusal(post(smol, **fields)) == (400, code, param)


def test_a_cut_call_and_an_output_without_its_call_are_taken(smol):
    cut = {"type": "function_call", "call_id": "c", "name": "weather", "arguments": '{"ci'}
    orphan = {"type": "function_call_output", "call_id": "c", "output": "x"}
    for replayed in ([*user("Hi"), cut | {"status": "incomplete"}, *user("Go on")], [orphan]):
        assert post(smol, input=replayed, max_output_tokens=1).status_code == 200


def test_what_has_no_place_is_refused_or_reported(smol):
    named = post(smol, input=[user("Hi")[0] | {"name": "Ada"}], max_output_tokens=1)
    assert named.headers[IGNORED_FIELDS_HEADER] == "input[].name"
    assert refusal(smol.http.get(f"/v1/responses/{named.json()['id']}?include[]=a"))[0] == 400
    described = {"format": {"type": "json_object", "description": "In French"}}
    assert refusal(post(smol, text=described))[2] == "text.format.description"
