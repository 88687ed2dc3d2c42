"""What agents offer and replay is taken, and the loss is named."""

import json
import random

import pytest
from openai.types.chat import ChatCompletion
from openai.types.responses import Response

from server.http.wire import IGNORED_FIELDS_HEADER
from tests import scripted, tiny
from tests.in_process import serving
from tests.live import CHAT, events_of, user
from tests.server.test_refusals import IMAGE, refusal

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = {"type": "function", "function": {"name": "weather", "parameters": CITY}}
PATCH = {"syntax": "lark", "definition": 'start: "+" /[^\\n]*/ "\\n" "end"'}
TAKES_TURNS = (
    "{% for m in messages if m.role != 'system' %}{% if (m.role == 'user') != loop.index is odd "
    "or not m.content %}{{ raise_exception('Roles must alternate') }}{% endif %}{% endfor %}"
) + tiny.TEMPLATE.replace("{% endif %}", "{% endif %}{# </think> #}")


def calling(*calls):
    listed = ", ".join(
        json.dumps({"name": n, "arguments": a}, ensure_ascii=False) for n, a in calls
    )
    return f"<tool_call>[{listed}]</tool_call>"


SCRIPT = {
    "": "Fine.",
    "Weather?": "<think>Hm 🌾</think>Wait. " + calling(*[("weather", {"city": 'B"é\n'})] * 2),
    "One?": calling(("weather", {"city": "Oslo"})),
    "Patch?": calling(("patch", {"input": '+"水"\\\nend'})),
    "Note?": calling(("notes.add", {})),
    "Special?": "a\n<|start|>user b",
    "Needed?": "<think>No <tool_call> here.</think>No.",
    "returned": "Done.",
}


@pytest.fixture(scope="module")
def server(tmp_path_factory, cache_dir):
    folder = tiny.save_scripted(tmp_path_factory.mktemp("scripted"), SCRIPT, TAKES_TURNS)
    config = json.dumps({"models": {"embeds": "Xenova/all-MiniLM-L6-v2", "m": str(folder)}})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("engines.registry.residents.open_model", scripted.open_model)
        with serving(config=config, preload="false", ready=False, cache_dir=cache_dir) as server:
            server.model = "m"
            yield server


def named(response):
    return response.raise_for_status().headers.get(IGNORED_FIELDS_HEADER, "").split(", ")


def post(server, route=CHAT, **body):
    return server.http.post(route, content=json.dumps(body))


def prompt_of(server, messages):
    tokens = post(server, "/tokenize", model="m", messages=messages).json()["tokens"]
    return post(server, "/detokenize", model="m", tokens=tokens).json()["prompt"]


def called(*arguments):
    functions = ({"name": "weather", "arguments": given} for given in arguments)
    calls = [{"id": f"c{n}", "type": "function", "function": f} for n, f in enumerate(functions)]
    return {"role": "assistant", "tool_calls": calls}


def result(content, id_="c0"):
    return {"role": "tool", "tool_call_id": id_, "content": content}


def said(content, **more):
    return {"role": "assistant", "content": content, **more}


ARGUMENTS = "messages[].tool_calls[].function.arguments"
ROLE = "messages[].role"
PICTURE = "messages[].content[].image_url"
# Messages after a user's first, what the prompt then holds, and what is named.
HISTORIES = [
    ([called('{"city": "Ber'), result("bad"), *user("On.")], '{"city": "Ber"}', ARGUMENTS),
    ([called('{"city": "B'), *user("On.")], '{"city": "B"}', ARGUMENTS),
    ([called("null"), result("a")], '"arguments": {}', ARGUMENTS),
    ([called("[1]"), result("a")], '{"arguments": [1]}', ARGUMENTS),
    ([called("ls -l"), result("a")], '{"arguments": "ls -l"}', ARGUMENTS),
    ([called(json.dumps('{"a": 1}')), result("a")], '"arguments": {"a": 1}', ARGUMENTS),
    ([called("{}"), result(None)], "weather returned: <", ""),
    ([called("{}"), result({"c": 4})], 'returned: {"c": 4}', ""),
    ([called("{}"), result([{"type": "file", "name": "a"}])], '"name": "a"}]', ""),
    ([called("{}"), result([])], "returned: []", ""),
    ([said({"a": 1}), said([{"type": "text", "text": None}]), *user("a")], '{"a": 1}', ""),
    (
        [called("{}", "{}"), said("a"), result("35", "c1"), result("4")],
        "4\nweather returned: 35",
        "",
    ),
    (
        [
            said(None, tool_calls=[{"function": {"name": name}} for name in "fg"]),
            *({"role": "tool", "name": name, "content": name * 2} for name in "gf"),
        ],
        "f returned: ff\ng returned: gg",
        "",
    ),
    ([called("{}"), result("rain \ud83c")], "rain \ufffd", "messages[].content"),
    ([called("{}"), result(r"\ud83c 🌾")], r"\ud83c 🌾", ""),
    ([called("{}"), result([{"type": "text", "text": "a"}, IMAGE])], "a\n[image omitted]", PICTURE),
    ([called("{}"), result("a"), *user([IMAGE])], "a\n\n[image omitted]", PICTURE),
    ([said("a"), *user([IMAGE]), *user("b")], "[image omitted]\n\nb", PICTURE),
    (
        [said([{"type": "thinking", "thinking": "hm"}, "Wet."]), *user("a")],
        "\nWet.<",
        "messages[].reasoning_content",
    ),
    ([said(None, refusal="No."), said(""), *user("a")], "\nNo.<", ""),
    (
        [said("a"), *user([{"type": "tool_result", "tool_use_id": "c0", "content": "4 C"}])],
        "user\n4 C",
        "messages[].content[].tool_use_id",
    ),
    ([said("a"), result("late", "other")], "The tool returned: late", ""),
    ([called("{}", "{}"), result("35", "c1"), result("4")], "d: 4\nweather returned: 35", ""),
    ([called("{}", "{}"), result("35", "c1")], "d: (no result)\nweather returned: 35", ""),
    (
        [
            said(None, function_call={"name": "f"}),
            {"role": "function", "name": "f", "content": "1"},
        ],
        "f returned: 1",
        "",
    ),
]


@pytest.mark.parametrize(("later", "shown", "loss"), HISTORIES)
def test_history_is_never_a_reason_to_refuse(server, later, shown, loss):
    messages = [*user("Hi"), *later]
    losses = named(post(server, messages=messages, tools=[WEATHER], max_tokens=1))
    assert {*losses} - {ROLE, ""} == {loss} - {""}
    assert shown in prompt_of(server, messages)


def test_turns_that_had_to_be_joined_are_named(server):
    histories = (user("a") * 2, [*user("a"), said("b"), *user("c")])
    assert [named(post(server, messages=m, max_tokens=1)) for m in histories] == [[ROLE], [""]]


def test_responses_takes_chats_spellings(server):
    call = {"type": "function_call", "call_id": "c0", "name": "f", "arguments": "{}"}
    asked = {"input": [*user("a"), call, result("4")], "tools": [{"name": "f", "strict": "false"}]}
    reply = Response.model_validate(post(server, "/v1/responses", **asked, max_tokens=2).json())
    assert "Done.".startswith(reply.output_text) and reply.usage.output_tokens == 2


@pytest.mark.slow
def test_a_reply_cut_anywhere_can_be_sent_back(server):
    tools = [WEATHER["function"] | {"type": "function"}]
    for limit in random.Random(0).sample(range(1, 150), 40):
        cut = server.chat("Weather?", tools=[WEATHER], max_tokens=limit).choices[0].message
        assert "<" not in f"{cut.content}{cut.model_extra}"
        results = [result("a", call.id) for call in cut.tool_calls or ()][: limit % 3]
        server.chat(messages=[*user("Weather?"), cut, *results, *user("On.")], tools=[WEATHER])
        create = server.client.responses.create
        first = create(model="m", input="Weather?", tools=tools, max_output_tokens=limit)
        create(model="m", input=[*user("Weather?"), *first.output, *user("On.")], tools=tools)
        create(model="m", input="On.", previous_response_id=first.id, tools=tools)


def test_tools_that_cannot_be_offered_are_named_once_in_the_log(server):
    sloppy = {"function": {"name": "t", "parameters": CITY | {"required": None}}}
    tools = [{"type": "retrieval"}, sloppy, WEATHER, WEATHER, {"function": {"name": 'a"'}}]
    for _ in range(2):
        response = post(server, messages=user("One?"), tools=tools)
        assert response.json()["choices"][0]["finish_reason"] == "tool_calls"
    loosened = "tools[1].function.parameters.required"
    assert named(response) == ["tools[0]", "tools[3]", "tools[4]", loosened]
    assert server.log.count(loosened) == 1


def test_the_log_has_what_the_header_has_no_room_for(server):
    odd = {f"odd_{n}_{'x' * 40}": 1 for n in range(40)}
    assert named(post(server, messages=user("a"), **odd))[-2:] == [[*odd][19], "..."]
    assert all(name in server.log for name in odd)


def test_a_strict_tool_is_refused_by_name(server):
    strict = {"name": "picky", "parameters": {"required": None}, "strict": True}
    response = post(server, messages=user("a"), tools=[WEATHER, {"function": strict}])
    assert refusal(response) == (400, "invalid_schema", "tools[1].function.parameters")
    assert "'picky'" in response.text
    garbled = [{"function": strict | {"parameters": "city"}}]
    assert "'picky'" in post(server, messages=user("a"), tools=garbled).json()["error"]["message"]
    group = {"type": "namespace", "name": "n", "tools": [{"name": "a"}, strict]}
    response = post(server, "/v1/responses", input="a", tools=[group])
    assert refusal(response) == (400, "invalid_schema", "tools[0].tools[1].parameters")


def test_the_older_functions_get_the_older_reply(server):
    asked = {"messages": user("One?"), "functions": [WEATHER["function"]]}
    del (whole := post(server, **asked).json())["timings"]
    plain = ChatCompletion.model_validate(whole, extra="forbid").choices[0]
    assert (plain.finish_reason, plain.message.tool_calls) == ("function_call", None)
    deltas = [e["choices"][0]["delta"] for e in events_of(post(server, **asked, stream=True))]
    streamed = "".join(d["function_call"]["arguments"] for d in deltas if "function_call" in d)
    assert streamed == plain.message.function_call.arguments == '{"city": "Oslo"}'
    assert "function_call" not in post(server, **asked, function_call="none", max_tokens=30).text


def test_either_spelling_of_the_choice_holds_with_either_of_the_tools(server):
    offers = [{"tools": [WEATHER]}, {"functions": [WEATHER["function"]]}]
    for asked in ({"messages": user("One?"), "max_tokens": 90} | offer for offer in offers):
        for field in ("function_call", "tool_choice"):
            message = post(server, **asked, **{field: "none"}).json()["choices"][0]["message"]
            assert not {"tool_calls", "function_call"} & message.keys()
        assert (
            refusal(post(server, **asked, function_call="none", tool_choice="required"))[0] == 400
        )


def test_custom_tools_on_both_routes(server):
    text, tool = '+"水"\\\nend', {"type": "custom", "name": "patch"}
    tools = [tool | {"format": {"type": "grammar"} | PATCH}]
    with server.client.responses.stream(model="m", input="Patch?", tools=tools) as stream:
        deltas = [e.delta for e in stream if e.type == "response.custom_tool_call_input.delta"]
        [call] = stream.get_final_response().output
    assert (call.type, call.input, "".join(deltas)) == ("custom_tool_call", text, text)
    output = {"type": "custom_tool_call_output", "call_id": call.call_id, "output": "ok"}
    again = post(server, "/v1/responses", input=[*user("Patch?"), call.to_dict(), output])
    assert Response.model_validate(again.json()).output_text == "Done."

    narrow = {"type": "grammar", "grammar": {"syntax": "regex", "definition": '\\+"水"!'}}
    tools = [{"type": "custom", "custom": {"name": "patch", "format": narrow}}]
    choice = {"type": "custom", "custom": {"name": "patch"}}
    reply = server.chat("Patch?", tools=tools, tool_choice=choice, max_tokens=99)
    assert reply.choices[0].message.tool_calls[0].custom.input == '+"水"!'


def test_a_namespace_is_offered_and_a_hosted_tool_is_named(server):
    group = {"type": "namespace", "name": "notes", "description": "", "tools": [{"name": "add"}]}
    tools = [{"type": "function", "name": "add"}, group, {"type": "web_search", "filters": {}}]
    searched = {"type": "web_search_call", "id": "ws_1", "action": {}}
    asked = {"input": [searched, *user("Note?")], "tools": tools, "text": {"verbosity": "low"}}
    response = post(server, "/v1/responses", **asked)
    [call] = response.json()["output"]
    assert (call["namespace"], call["name"]) == ("notes", "add")
    assert named(response) == ["input[].web_search_call", "tools[2]", "text.verbosity"]
    counted = server.client.responses.input_tokens.count(**asked)
    assert counted.input_tokens == response.json()["usage"]["input_tokens"]
    forced = post(server, "/v1/responses", **asked, tool_choice={"type": "web_search"})
    assert refusal(forced) == (400, "invalid_value", "tool_choice")


def test_a_reference_stands_for_its_item_while_that_is_stored(server):
    first = post(server, "/v1/responses", input="Weather?", tools=[WEATHER["function"]]).json()
    references = [{"type": "item_reference", "id": item["id"]} for item in first["output"]]

    def count(items):
        return post(server, "/v1/responses/input_tokens", input=[*user("a"), *items, *user("b")])

    assert count(references).json() == count(first["output"]).json() != count([]).json()
    server.client.responses.delete(first["id"])
    assert named(count(references)) == [*(f"input[{n}]" for n in range(1, 5)), "input[].role"]


def test_a_long_history_is_no_list_of_texts_to_embed(server):
    items = [{"type": "web_search_call"}] * 3000 + user("Hi")
    assert post(server, "/v1/responses", input=items).json()["status"] == "completed"


def test_thoughts_may_speak_of_a_calls_marker(server):
    message = server.chat("Needed?", tools=[WEATHER], max_tokens=99).choices[0].message
    assert (message.reasoning_content, message.content) == ("No <tool_call> here.", "No.")


def test_usage_counts_thoughts(server):
    usage = server.chat("Weather?", max_tokens=40).usage
    assert 10 < usage.completion_tokens_details.reasoning_tokens < usage.completion_tokens


@pytest.mark.parametrize(
    ("stop", "expected"),
    [("<|start|>", "a\n"), ("\n<|start|>us", "a"), ("<|start|>x", "a\nuser b"), ("|", "a\nuser b")],
)
def test_a_stop_string_may_hold_a_special_token(server, stop, expected):
    assert server.text("Special?", stop=stop) == expected
