import json

import openai
import pytest

from server.apis.openai.chat.request import ChatRequest
from server.config.schema import Settings
from server.core.values import STOP_CHARACTERS
from server.dialects import DIALECTS
from server.http.wire import IGNORED_FIELDS_HEADER
from tests.live import CHAT, SMOL, user

IMAGE = {"type": "image_url", "image_url": {"url": "data:,"}}
TOOL = {"type": "function", "function": {"name": "f"}}


def refusal(response):
    error = response.json()["error"]
    assert error.keys() == {"message", "type", "param", "code"}
    return response.status_code, error["code"], error["param"]


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"temperature": 2.1}, "temperature"),
        ({"temperature": "0.5"}, "temperature"),
        ({"temperature": 10**400}, "temperature"),
        ({"top_p": -0.1}, "top_p"),
        ({"top_k": 1.5}, "top_k"),
        ({"repetition_penalty": 0}, "repetition_penalty"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"max_tokens": -2}, "max_tokens"),
        ({"messages": [{"role": "user"}]}, "messages[0].content"),
        ({"max_tokens": True}, "max_tokens"),
        ({"seed": 2**64}, "seed"),
        ({"n": Settings().max_choices + 1}, "n"),
        ({"stream": "yes"}, "stream"),
        ({"stop": ["a"] * (Settings().max_stops + 1)}, "stop"),
        ({"stop": "a" * (STOP_CHARACTERS + 1)}, "stop[0]"),
        ({"top_logprobs": 2}, "top_logprobs"),
        ({"logprobs": True, "top_logprobs": Settings().max_top_logprobs + 1}, "top_logprobs"),
        ({"logit_bias": {"49152": 1}}, "logit_bias"),
        ({"logit_bias": {"-1": 1}}, "logit_bias"),
        ({"logit_bias": {"5": 101}}, "logit_bias.5"),
        ({"messages": []}, "messages"),
        ({"messages": ["hi"]}, "messages[0]"),
        ({"messages": [{"role": "robot", "content": "hi"}]}, "messages[0].role"),
        ({"messages": user(5)}, "messages[0].content"),
        ({"response_format": {"type": "yaml"}}, "response_format.type"),
        ({"response_format": {"type": "json_schema"}}, "response_format.json_schema"),
        ({"response_format": {"type": "regex"}}, "response_format.regex"),
        ({"structured_outputs": {"regex": "a", "choice": ["a"]}}, "structured_outputs"),
        ({"structured_outputs": {"json": "{"}}, "structured_outputs.json"),
        (
            {"structured_outputs": {"regex": "a"}, "response_format": {"type": "json_object"}},
            "structured_outputs",
        ),
        (
            {"response_format": {"type": "json_object"}, "continue_final_message": True},
            "continue_final_message",
        ),
        ({"tools": [TOOL, {"function": {"name": "f", "strict": True}}]}, "tools"),
        ({"tools": [{"function": {"name": 'a"', "strict": True}}]}, "tools"),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"tool_choice": TOOL}, "tool_choice"),
        ({"tools": [TOOL], "tool_choice": "any"}, "tool_choice"),
    ],
)
def test_a_bad_value_is_named(smol, fields, param):
    assert refusal(smol.post(**fields)) == (400, "invalid_value", param)


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"web_search_options": {}}, "web_search_options"),
        ({"structured_outputs": {"structural_tag": "a"}}, "structured_outputs.structural_tag"),
        ({"documents": [{"text": "x"}]}, "documents"),
        ({"messages": user([IMAGE])}, "messages[0].content[0].type"),
    ],
)
def test_what_is_not_built_is_refused(smol, fields, param):
    assert refusal(smol.post(**fields, stream=True)) == (400, "unsupported_parameter", param)


def test_every_field_that_the_sdk_knows_is_accounted_for():
    known = {*ChatRequest.model_fields, *ChatRequest.harmless, *ChatRequest.unbuilt}
    params = openai.types.chat.completion_create_params.CompletionCreateParamsStreaming
    assert params.__annotations__.keys() <= known


def test_harmless_fields_pass_unremarked(smol):
    harmless = {"user": "u", "metadata": {"a": "b"}, "store": True, "max_tokens": 1.0}
    neutral = {"tools": [], "tool_choice": "auto", "min_tokens": 0, "grammar": "", "stop": []}
    nulls = dict.fromkeys(["temperature", "n", "stream", "response_format", "audio", "novel"])
    response = smol.post(**harmless, **neutral, **nulls)
    assert response.status_code == 200
    assert IGNORED_FIELDS_HEADER not in response.headers


@pytest.mark.parametrize("stream", [False, True])
def test_unknown_fields_pass_and_are_named(smol, stream):
    messages = [{"role": "user", "content": "Hi", "mood": 1, "name": "Ada"}]
    response = smol.post(**{"temprature": 1, "é\r\nx: y": 2}, messages=messages, stream=stream)
    assert response.status_code == 200
    assert response.headers[IGNORED_FIELDS_HEADER] == (
        "temprature, %C3%A9%0D%0Ax%3A%20y, messages[].mood, messages[].name"
    )


@pytest.mark.parametrize("body", [b"", b"{", b"[]", b'{"model": NaN}', b"\xff", b"[" * 10_000])
def test_broken_json(smol, body):
    assert refusal(smol.http.post(CHAT, content=body)) == (400, "invalid_json", None)


def test_a_missing_field(smol):
    assert refusal(smol.post(messages=None)) == (400, "missing_required_parameter", "messages")


@pytest.mark.parametrize("headers", [{}, {"content-type": "application/x-www-form-urlencoded"}])
def test_the_content_type_does_not_matter(smol, headers):
    body = json.dumps({"model": SMOL, "messages": user("a=b&c+d"), "max_tokens": 1})
    assert smol.http.post(CHAT, content=body, headers=headers).status_code == 200


def test_a_huge_body_with_or_without_a_length(smol):
    body = b" " * (Settings().max_body_size + 1)
    for content in (body, iter([body])):
        assert refusal(smol.http.post(CHAT, content=content)) == (413, "request_too_large", None)


@pytest.mark.parametrize(("words", "count"), [(600, "has 631 tokens"), (10**6, r"at least \d+")])
def test_a_prompt_that_is_too_long_gets_both_counts(smol, words, count):
    with pytest.raises(openai.BadRequestError, match=rf"512 tokens.*{count}") as raised:
        smol.chat("mill " * words, stream=True)
    assert (raised.value.code, raised.value.param) == ("context_length_exceeded", "messages")


def test_an_unknown_model_lists_those_served(smol):
    for call in (lambda: smol.chat(model="gpt-4o"), lambda: smol.client.models.retrieve("a/b")):
        with pytest.raises(openai.NotFoundError, match=SMOL) as raised:
            call()
        assert (raised.value.code, raised.value.param) == ("model_not_found", "model")


@pytest.mark.parametrize(
    ("fields", "code", "param", "words"),
    [
        (
            {"structured_outputs": {"json": False}},
            "invalid_schema",
            "structured_outputs",
            "no value",
        ),
        (
            {"structured_outputs": {"regex": "a/b(c"}},
            "invalid_regex",
            "structured_outputs",
            "position 3",
        ),
        (
            {"response_format": {"type": "regex", "regex": r"a\bc"}},
            "invalid_regex",
            "response_format",
            "position 1",
        ),
        (
            {"structured_outputs": {"grammar": "start: a"}},
            "invalid_grammar",
            "structured_outputs",
            "unknown name",
        ),
        (
            {"structured_outputs": {"grammar": "a b c"}},
            "invalid_grammar",
            "structured_outputs",
            "GBNF",
        ),
        (
            {
                "tools": [
                    TOOL,
                    {"function": {"name": "g", "strict": True, "parameters": {"required": 1}}},
                ]
            },
            "invalid_schema",
            "tools[1].function.parameters",
            "#/required",
        ),
    ],
)
def test_a_constraint_that_cannot_be_enforced(smol, fields, code, param, words):
    response = smol.post(**fields, stream=True)
    assert refusal(response) == (400, code, param)
    assert words in response.text


def test_wrong_routes_and_methods(smol):
    assert refusal(smol.http.post("/v1/chat")) == (404, "unknown_route", None)
    assert refusal(smol.http.get(CHAT)) == (405, "method_not_allowed", None)


def test_a_field_with_no_name_is_reported_too(smol):
    response = smol.post(**{"a": 1, "": 1})
    assert response.headers["x-tokenmill-ignored-fields"] == 'a, ""'


def test_every_collection_stops_at_its_first_bad_item():
    def slow(schema):
        if isinstance(schema, dict):
            member = schema.get("items_schema") or schema.get("values_schema") or {"type": "any"}
            if member["type"] != "any" and not schema.get("fail_fast"):
                yield member["type"]
            schema = [part for key, part in schema.items() if key != "json_schema_input_schema"]
        for part in schema if isinstance(schema, list) else ():
            yield from slow(part)

    bodies = [
        o.body for dialect in DIALECTS for o in dialect.operations if isinstance(o.body, type)
    ]
    assert len(bodies) > 4
    for body in bodies:
        body.model_rebuild()  # Or one that no request has used has no schema yet.
    assert [(body, kind) for body in bodies for kind in slow(body.__pydantic_core_schema__)] == []
