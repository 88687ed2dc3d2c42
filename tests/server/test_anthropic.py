"""What is particular to Anthropic's API. The rest is in test_dialects."""

import pytest

from tests.in_process import serving
from tests.live import events_of, user
from tests.server.dialects import Anthropic
from tests.server.scripts import CITY
from tests.server.test_agents import named
from tests.server.test_openapi import check_reply

VERSION = {"anthropic-version": "2023-06-01"}
WEATHER = {"name": "weather", "input_schema": CITY}
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": ""}}
SEARCH = {"type": "web_search_20250305", "name": "find"}
THINKS = {"type": "enabled", "budget_tokens": 1024}


def post(server, question="Hello", route="", **fields):
    body = {"model": "m", "max_tokens": 200, "temperature": 0, "messages": user(question)} | fields
    return server.http.post(f"/v1/messages{route}", json=body, headers=VERSION)


def message(server, question="Hello", **fields):
    return post(server, question, **fields).raise_for_status().json()


def text(words):
    return {"type": "text", "text": words}


def said(content):
    return {"role": "assistant", "content": content}


@pytest.mark.parametrize(
    ("fields", "reason", "stop"),
    [
        ({}, "end_turn", None),
        ({"stop_sequences": ["four", "🌾", "never"]}, "stop_sequence", "🌾"),
        ({"max_tokens": 3}, "max_tokens", None),
        ({"messages": user("Endless!"), "model": "short"}, "model_context_window_exceeded", None),
        ({"messages": user("One?"), "tools": [WEATHER]}, "tool_use", None),
    ],
)
def test_a_reply_says_why_it_ended(played, fields, reason, stop):
    streamed = Anthropic.message(post(played, "Count!", stream=True, **fields))
    for reply in (message(played, "Count!", **fields), streamed):
        assert (reply["stop_reason"], reply["stop_sequence"]) == (reason, stop)


def test_a_reply_goes_on_from_a_prefilled_turn(played):
    for begun, rest in [("one, two", ". three 🌾 four"), ("", "one, two. three 🌾 four")]:
        assert message(played, messages=[*user("Count!"), said(begun)])["content"] == [text(rest)]


def test_no_tokens_only_fill_the_cache_and_usage_counts_that(played):
    question = "Warm " * 40
    total = post(played, question, "/count_tokens").json()["input_tokens"]
    first = message(played, question, max_tokens=0)
    assert (first["content"], first["usage"]["output_tokens"]) == ([], 0)
    assert first["usage"]["input_tokens"] + first["usage"]["cache_read_input_tokens"] == total
    start, *_, end, _ = events_of(post(played, question, stream=True))
    for usage in (start["message"]["usage"], end["usage"]):
        assert (usage["input_tokens"], usage["cache_read_input_tokens"]) == (1, total - 1)


def test_the_billing_block_does_not_defeat_the_cache(played):
    rules = text("Rules " * 30)
    message(played, system=[rules])
    billing = "x-anthropic-billing-header: cc_version=2.1.9.e5; cc_entrypoint=cli; cch={};"
    for system in ([text(billing.format("a5145")), rules], billing.format("0b") + rules["text"]):
        response = post(played, system=system, route="?beta=true")
        assert (named(response), response.json()["usage"]["input_tokens"]) == (["system[0]"], 1)


def test_thinking_is_off_unless_asked_for_and_keeps_to_its_budget(played):
    assert [block["type"] for block in message(played, "Think!")["content"]] == ["text"]
    thoughts, answer = message(played, "Think!", thinking=THINKS)["content"]
    assert (thoughts["thinking"], answer) == ("Let me see now.", text("So."))
    brief = message(played, "Think!", thinking=THINKS | {"budget_tokens": 3})["content"][0]
    assert brief["thinking"] == "Let"


@pytest.mark.parametrize("stream", [False, True])
def test_hidden_thoughts_come_back_in_their_signature(played, stream):
    def replayed(display):
        response = post(played, "Think!", thinking=THINKS | {"display": display}, stream=stream)
        blocks = (Anthropic.message(response) if stream else response.json())["content"]
        history = [*user("Think!"), said(blocks), *user("On.")]
        return blocks[0]["thinking"], post(played, "", "/count_tokens", messages=history).json()

    (shown, count), hidden = replayed("summarized"), replayed("omitted")
    assert shown
    assert hidden == ("", count)


def test_a_choice_of_tool_is_enforced(played):
    def calls(question, **choice):
        tools = [WEATHER, {"name": "other"}]
        reply = message(played, question, tools=tools, tool_choice=choice, thinking=THINKS)
        return [block["name"] for block in reply["content"] if block["type"] == "tool_use"]

    assert calls("Weather?", type="auto") == ["weather"] * 2
    assert calls("Weather?", type="auto", disable_parallel_tool_use=True) == ["weather"]
    assert calls("One?", type="tool", name="other") == ["other"]
    assert calls("One?", type="none") == []
    assert calls("Hello", type="any")


def test_an_agents_history_is_taken_and_its_losses_are_named(played):
    hint = {"cache_control": {"type": "ephemeral"}}
    note = {"type": "document", "title": "T", "source": {"type": "text", "data": "D"}}
    use = {"type": "tool_use", "id": "a", "name": "weather", "input": {"city": "Oslo"}}
    result = {"type": "tool_result", "tool_use_id": "a", "content": [text("no"), IMAGE]}
    messages = [
        *user([IMAGE, note, text("Q") | hint]),
        said([{"type": "redacted_thinking", "data": "x"}, text("A") | {"citations": None}, use]),
        *user([result | {"is_error": True}, text("More"), IMAGE]),
        {"role": "system", "content": "Note"},
    ]
    tools = [WEATHER | hint, {"type": "web_search_20250305", "name": "web_search", "max_uses": 2}]
    fields = {"metadata": {"user_id": "u"}, "context_management": {"edits": []}}
    assert set(named(post(played, messages=messages, tools=tools, **fields))) == {
        "context_management",
        "messages[].content[].image",
        "messages[].content[].redacted_thinking",
        "messages[].content[].content[].image",
        "tools[1]",
    }
    call = {"id": "a", "function": {"name": "weather", "arguments": use["input"]}}
    in_chat = [
        *user("[image omitted]\nT\nD\nQ"),
        said("A") | {"tool_calls": [call]},
        {"role": "tool", "tool_call_id": "a", "content": "Error: no\n[image omitted]"},
        *user("More\n[image omitted]"),
        {"role": "system", "content": "Note"},
    ]
    played.http.post("/v1/chat/completions", json={"model": "m", "messages": in_chat})
    assert message(played, messages=messages)["usage"]["input_tokens"] == 1


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"messages": user([text("a"), IMAGE])}, "messages[0].content[1].type: "),
        ({"messages": user([{"type": "text"}])}, "'messages[0].content[0].text' is required"),
        ({"messages": [{"role": "tool", "content": "a"}]}, "'messages[0].role'"),
        ({"tools": [{"input_schema": {}}]}, "'tools[0].name' is required"),
        (
            {"tools": [WEATHER | {"strict": True, "input_schema": {"required": 1}}]},
            "tools[0].input_schema: ",
        ),
        ({"tools": [WEATHER], "tool_choice": {"type": "tool", "name": "x"}}, "none named 'x'"),
        ({"tools": [SEARCH], "tool_choice": {"type": "tool", "name": "find"}}, "of type 'web_sea"),
        ({"tools": [SEARCH], "tool_choice": {"type": "any"}}, "tools[0] is left out"),
        ({"tool_choice": {"type": "any"}}, "'tool_choice'"),
        ({"seed": 1}, "'seed' is not supported"),
        (
            {
                "messages": [*user("a"), said("{")],
                "output_format": {"type": "json_schema", "schema": {}},
            },
            "'messages[1]'",
        ),
        (
            {"model": "short", "messages": user("x" * 100)},
            "prompt is too long: 118 tokens > 99 maximum",
        ),
    ],
)
def test_a_refusal_names_its_place(played, fields, words):
    response = post(played, **fields)
    body = response.json()
    assert (response.status_code, body["error"]["type"]) == (400, "invalid_request_error")
    assert words in body["error"]["message"]
    assert body["request_id"] == response.headers["request-id"]


def test_models_have_its_shape_only_for_its_clients(played):
    def page(**query):
        response = played.http.get("/v1/models", params=query, headers=VERSION)
        check_reply(response, "/v1/models")
        return [row["id"] for row in response.json()["data"]], response.json()["has_more"]

    assert page() == (["m", "short", "coder"], False)
    assert page(limit=1, after_id="m") == (["short"], True)
    assert page(limit=1, before_id="coder") == (["short"], True)
    assert played.http.get("/v1/models/short", headers=VERSION).json()["max_input_tokens"] == 99
    assert played.http.get("/v1/models").json()["object"] == "list"
    assert "without /v1" in played.http.post("/v1/v1/messages").json()["error"]["message"]


def test_a_waiting_stream_gets_pings(tiny_folder, cache_dir):
    config = "keep_alive_time: 0.001s\npreload: false"
    with serving(tiny_folder, config=config, ready=False, cache_dir=cache_dir) as server:
        response = post(server, model=server.model, max_tokens=1, stream=True)
    assert response.text.startswith('event: ping\ndata: {"type":"ping"}\n\n')
    assert "event: message_stop" in response.text
