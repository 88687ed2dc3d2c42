"""The document against the routes, and against real requests and replies."""

import json

import jsonschema
import pytest

from server.openapi import document
from tests.live import SMOL, events_of, user
from tests.server.test_responses import CALLS, TOOL

CHAT = {"model": SMOL, "messages": user("Hi"), "max_tokens": 30, "stop": ".", "seed": None}
FUNCTION = {"type": "function", "function": {key: TOOL[key] for key in ("name", "parameters")}}
BODIES = [
    ("/v1/chat/completions", CHAT | {"logprobs": True, "top_logprobs": 1, "truncation": "auto"}),
    (
        "/v1/chat/completions",
        CHAT | {"tools": [FUNCTION], "tool_choice": FUNCTION, "min_tokens": 0},
    ),
    (
        "/v1/chat/completions",
        CHAT | {"messages": [*user("a"), {"role": "assistant", "content": None}, *user("b")]},
    ),
    ("/v1/completions", {"model": SMOL, "prompt": [5, 6], "echo": True, "logprobs": 1}),
    ("/v1/responses", {"model": SMOL, "input": "Hi", "max_output_tokens": 3, "top_logprobs": 1}),
    ("/v1/responses", {"model": SMOL, "input": user("Hi"), **CALLS}),
    ("/v1/models/load", {"model": SMOL}),
    ("/tokenize", {"messages": user("Hi")}),
    ("/detokenize", {"tokens": [5]}),
]


def check(value, schema):
    jsonschema.Draft202012Validator(schema | {"components": document()["components"]}).validate(
        value
    )


def check_reply(response, path):
    answers = document()["paths"][path][response.request.method.lower()]["responses"]
    kind = response.headers["content-type"].partition(";")[0]
    schema = answers["200" if response.is_success else "default"]["content"][kind]["schema"]
    if kind == "application/json":
        return check(response.json(), schema)
    if kind == "application/x-ndjson":
        for line in response.text.splitlines():
            check(json.loads(line), schema)
        return None
    events = events_of(response)
    assert events
    for event in events:
        check(event, schema["properties"]["data"]["anyOf"][0]["contentSchema"])
    return None


def body_schema(path):
    return document()["paths"][path]["post"]["requestBody"]["content"]["application/json"]["schema"]


def test_what_it_lists_is_served(smol):
    paths = smol.http.get("/openapi.json").json()["paths"]
    assert {"/v1/messages", "/api/chat", "/infill", "/v1/chat/completions"} < paths.keys()
    for path, method in [(listed, method) for listed in paths for method in paths[listed]]:
        response = smol.http.request(method, path)
        assert response.status_code != 405 and "There is no route" not in response.text, path


@pytest.mark.parametrize(("path", "body"), BODIES)
def test_real_requests_and_replies_fit_it(smol, path, body):
    check(body, body_schema(path))
    for more in ({}, {"stream": True, "stream_options": {"include_usage": True}}):
        check_reply(smol.http.post(path, json=body | more).raise_for_status(), path)
    check_reply(smol.http.post(path, json=body | {"model": "absent"}), path)


def test_models_and_embeddings_fit_it(embedders):
    body = {"model": "onnx", "input": "a", "truncation": "auto"}
    check(body, body_schema("/v1/embeddings"))
    check_reply(
        embedders.http.post("/v1/embeddings", json=body).raise_for_status(), "/v1/embeddings"
    )
    check_reply(embedders.http.get("/v1/models"), "/v1/models")


@pytest.mark.parametrize("change", [{"tfs_z": 0.5}, {"temperature": 3}, {"tool_choice": "any"}])
def test_what_is_refused_does_not_fit_it(change):
    with pytest.raises(jsonschema.ValidationError):
        check(CHAT | change, body_schema("/v1/chat/completions"))
