"""A search that the client runs: its tools are hidden, then shown where found, then callable."""

import json

import pytest
from openai.types.responses import Response

from tests import scripted, tiny
from tests.in_process import serving
from tests.live import user
from tests.server.test_agents import CITY, calling, named, post
from tests.server.test_openapi import check_reply

QUERY = {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]}
SEARCH = {
    "type": "tool_search",
    "execution": "client",
    "description": "Finds.",
    "parameters": QUERY,
}
WEATHER = {"name": "weather", "description": "Forecasts.", "defer_loading": True}
SCRIPT = {
    "Wet?": calling(("tool_search", {"query": "rain"})),
    "Forecasts.": calling(("weather", {"city": "Oslo"})),
    "In the sky.": calling(("sky.weather", {"city": "Oslo"})),
    "Guess!": calling(("weather", {"city": "Oslo"})),
}


@pytest.fixture(scope="module")
def server(tmp_path_factory, cache_dir):
    folder = tiny.save_scripted(tmp_path_factory.mktemp("search"), SCRIPT)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("engines.registry.residents.open_model", scripted.open_model)
        with serving(config=json.dumps({"models": {"m": str(folder)}}), cache_dir=cache_dir) as own:
            yield own


def ask_anthropic(server, messages, *others, **fields):
    tools = [{"name": "tool_search", "input_schema": QUERY}, WEATHER | {"input_schema": CITY}]
    body = {"messages": messages, "tools": [*tools, *others], "max_tokens": 99, "temperature": 0}
    return post(server, "/v1/messages", **body, **fields)


def called(response):
    return [block["name"] for block in response.json()["content"] if block["type"] == "tool_use"]


def finding(id_, name):
    found = [{"type": "tool_reference", "tool_name": name}]
    return user([{"type": "tool_result", "tool_use_id": id_, "content": found}])


def test_a_reference_makes_its_tool_callable_after_the_cached_prompt(server):
    first = ask_anthropic(server, user("Wet?")).json()
    history = [*user("Wet?"), {"role": "assistant", "content": first["content"]}]
    second = ask_anthropic(server, [*history, *finding(first["content"][0]["id"], "weather")])
    assert (called(second), named(second)) == (["weather"], [""])
    assert second.json()["usage"]["cache_read_input_tokens"] >= first["usage"]["input_tokens"]
    unknown = ask_anthropic(server, [*history, *finding(first["content"][0]["id"], "gone")])
    assert named(unknown) == ["messages[2]"]


def test_a_deferred_tool_is_callable_unseen_only_if_chosen_or_out_of_reach(server):
    assert "weather" not in called(ask_anthropic(server, user("Guess!")))
    chosen = ask_anthropic(server, user("Guess!"), tool_choice={"type": "tool", "name": "weather"})
    hosted = ask_anthropic(server, user("Guess!"), {"type": "tool_search_tool_bm25_20251119"})
    assert (called(chosen), called(hosted), named(hosted)) == (
        ["weather"],
        ["weather"],
        ["tools[2]"],
    )


@pytest.mark.parametrize("namespace", [None, "sky"])
@pytest.mark.parametrize("is_listed", [False, True])
def test_responses_searches_and_calls_what_was_found(server, namespace, is_listed):
    tool = WEATHER | {"type": "function", "parameters": CITY}
    if namespace:
        members = [tool | {"description": "In the sky."}]
        tool = {"type": "namespace", "name": namespace, "description": "", "tools": members}
    asked = {"model": "m", "tools": [SEARCH, *[tool] * is_listed], "temperature": 0}
    with server.client.responses.stream(input="Wet?", **asked) as stream:
        first = stream.get_final_response()
    [search] = first.output
    assert (search.type, search.arguments) == ("tool_search_call", {"query": "rain"})
    check_reply(post(server, "/v1/responses", input="Wet?", **asked), "/v1/responses")

    found = {"type": "tool_search_output", "call_id": search.call_id, "tools": [tool]}
    replayed = [*user("Wet?"), search.to_dict(), found | {"execution": "client"}]
    second = post(server, "/v1/responses", input=replayed, **asked)
    assert named(second) == [""]
    stored = post(server, "/v1/responses", input=[found], previous_response_id=first.id, **asked)
    cue = "In the sky." if namespace else "Guess!"
    later = post(
        server, "/v1/responses", input=cue, previous_response_id=stored.json()["id"], **asked
    )
    for response in (second, stored, later):
        reply = Response.model_validate(response.json())
        assert [(call.name, call.namespace) for call in reply.output] == [("weather", namespace)]
        assert reply.usage.input_tokens_details.cached_tokens >= first.usage.input_tokens
