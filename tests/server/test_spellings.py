"""Other servers' spellings, each against our own or against what it promises."""

import json

import pytest

from server.http.wire import IGNORED_FIELDS_HEADER
from tests.live import CHAT, SMOL, user
from tests.server.dialects import DIALECTS, Anthropic, Ask, Chat, Ollama, Responses, answer, send
from tests.server.test_refusals import refusal

ASK = "Name a colour."
ROUTES = {
    CHAT: {"messages": user(ASK)},
    "/v1/completions": {"prompt": ASK},
    "/v1/responses": {"input": ASK},
}
COLOUR = {"enum": ["red", "blue"]}
GBNF = 'root ::= "red" | "blue"'


def written(server, route, **fields):
    """The text and the count of its tokens."""
    response = server.http.post(route, json=ROUTES[route] | {"temperature": 0} | fields)
    reply = response.raise_for_status().json()
    assert (reply["model"], response.headers.get(IGNORED_FIELDS_HEADER)) == (SMOL, None)
    if route == "/v1/responses":
        return reply["output"][0]["content"][0]["text"], reply["usage"]["output_tokens"]
    [choice] = reply["choices"]
    return choice.get("text") or choice["message"]["content"], reply["usage"]["completion_tokens"]


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ({"stop": "", "model": None}, {"model": SMOL}),
        ({"repeat_penalty": 2, "repeat_last_n": -1}, {"repetition_penalty": 2}),
        ({"repeat_penalty": 2, "repeat_last_n": 0}, {}),
        ({"json_schema": COLOUR}, {"structured_outputs": {"json": COLOUR}}),
        ({"guided_json": json.dumps(COLOUR)}, {"structured_outputs": {"json": COLOUR}}),
        ({"grammar": GBNF}, {"structured_outputs": {"grammar": GBNF}}),
        ({"guided_grammar": GBNF}, {"structured_outputs": {"grammar": GBNF}}),
        ({"guided_regex": "[0-9]{2}"}, {"structured_outputs": {"regex": "[0-9]{2}"}}),
        ({"guided_choice": ["p", "q"]}, {"structured_outputs": {"choice": ["p", "q"]}}),
    ],
)
def test_a_spelling_means_the_same_as_ours(smol, route, theirs, ours):
    assert written(smol, route, n_predict=6, **theirs) == written(smol, route, n_predict=6, **ours)


@pytest.mark.parametrize("route", ROUTES)
def test_where_a_reply_ends(smol, route):
    ends_at_once, limit = {"logit_bias": {"2": 100}}, {"n_predict": 20}
    if route != "/v1/completions":
        assert written(smol, route, **ends_at_once, **limit, ignore_eos=True) == ("", 20)
    assert written(smol, route, **ends_at_once, **limit, min_tokens=5)[1] == 6
    mills = {"logit_bias": {"1663": 100}}
    assert written(smol, route, **mills, min_tokens=3, stop="mill") == (" mill mill mill ", 4)


def test_a_limit_of_minus_one_is_none(smol):
    endless = {"logit_bias": {"1663": 100}, "stop": "l" + " mill" * 20, "max_tokens": -1}
    assert written(smol, "/v1/completions", **endless) == (" mil", 21)
    assert written(smol, CHAT, **endless) == (" mil", 21)


def test_a_stop_token_ends_a_reply_and_is_left_out(smol):
    [choice] = smol.chat(ASK, logprobs=True, max_tokens=4).choices
    *before, last = (entry.token for entry in choice.logprobs.content)
    ids = smol.http.post("/tokenize", json={"prompt": last}).json()["tokens"]
    assert written(smol, CHAT, stop_token_ids=ids) == ("".join(before), 4)


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"min_tokens": 2}, "min_tokens"),
        ({"ignore_eos": True, "guided_regex": "a"}, "ignore_eos"),
        ({"stop_token_ids": [10**6]}, "stop_token_ids"),
        ({"repeat_penalty": 2, "repetition_penalty": 3}, "repeat_penalty"),
        ({"grammar": GBNF, "guided_regex": "a"}, "guided_regex"),
        ({"function_call": {"name": "f"}}, "function_call"),
    ],
)
def test_what_cannot_be_enforced_is_refused(smol, fields, param):
    assert refusal(smol.post(**fields)) == (400, "invalid_value", param)


NO_SWITCH = dict.fromkeys(["reasoning_effort", "reasoning", "thinking", "think"])


@pytest.mark.parametrize("dialect", DIALECTS)
def test_every_dialect_takes_every_switch_for_thinking(played, dialect):
    def thoughts(fields):
        response = send(played, dialect, Ask([("user", "Think!")]), **NO_SWITCH | fields)
        assert IGNORED_FIELDS_HEADER not in response.headers, fields
        return dialect.read(response, False).thoughts

    def switches(is_on):
        level = "low" if is_on else "none"
        yield from ({"reasoning_effort": level}, {"reasoning": {"effort": level}}, {"think": level})
        yield from ({name: is_on} for name in ("think", "thinking", "enable_thinking"))
        yield from ({"think": str(is_on)}, {"reasoning": {"enabled": is_on}})
        yield {"thinking": {"type": "enabled" if is_on else "disabled"}}
        yield {"chat_template_kwargs": {"thinking": is_on}}
        yield {"reasoning_budget": 99 * is_on}

    assert {thoughts(fields) for fields in switches(True)} == {"Let me see now."}
    assert {thoughts(fields) for fields in switches(False)} == {""}
    assert thoughts({"enable_thinking": False, "thinking_budget": 99, "think": False}) == ""
    bounded = [{"thinking_token_budget": 3}, {"thinking": {"type": "enabled", "budget_tokens": 3}}]
    [short] = set(map(thoughts, bounded))
    assert 0 < len(short) < 9
    for fields in (
        {"think": True, "reasoning_effort": "none"},
        {"think": "low", "reasoning": {"effort": "high"}},
        {"thinking_budget": 1, "reasoning_budget": 2},
        {"think": True, "chat_template_kwargs": {"enable_thinking": False}},
    ):
        response = send(played, dialect, Ask([("user", "Think!")]), **NO_SWITCH | fields)
        assert (response.status_code, "contradicts" in response.text) == (400, True)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_an_unknown_way_to_display_thoughts_is_named(played, dialect):
    fields = NO_SWITCH | {"thinking": {"type": "adaptive", "display": "updates"}}
    response = send(played, dialect, Ask([("user", "Think!")]), **fields)
    assert response.raise_for_status().headers[IGNORED_FIELDS_HEADER] == "thinking.display"


def test_fields_at_the_top_of_ollamas_request_are_its_options(played):
    ask, city = Ask([("user", "Count!")]), {"const": {"city": "Bodø"}}
    for theirs, ours in [
        ({"max_tokens": 3, "temperature": 0}, {"options": {"num_predict": 3}}),
        ({"stop": ["two"]}, {"options": {"stop": ["two"]}}),
        (
            {"response_format": {"type": "json_schema", "json_schema": {"schema": city}}},
            {"format": city},
        ),
        ({"system": "Hi"}, {"messages": [{"role": "system", "content": "Hi"}, *user("Count!")]}),
    ]:
        own = answer(played, Ollama, ask, **{"options": {"temperature": 0}} | theirs)
        assert own == answer(played, Ollama, ask, **ours) != answer(played, Ollama, ask)


def test_a_limit_on_the_prompt_drops_turns_or_is_refused(smol):
    messages = [*[*user("mill " * 9), {"role": "assistant", "content": "Yes."}] * 9, *user("Hi")]
    reply = smol.post(messages=messages, truncate_prompt_tokens=99, max_tokens=1).json()
    assert 40 < reply["usage"]["prompt_tokens"] <= 99 and reply["dropped_messages"]
    for fields in (
        {"truncate_prompt_tokens": 9},
        {"truncate_prompt_tokens": -1, "truncation": False},
    ):
        response = smol.post(messages=messages, **fields)
        assert refusal(response) == (400, "invalid_value", "truncate_prompt_tokens")


@pytest.mark.parametrize(
    ("dialect", "fields"),
    [
        (Ollama, {"stop": "two", "options": {"stop": ["two"]}}),
        (Ollama, {"stop": ["two"], "options": {"stop": "two"}}),
        (Ollama, {"stop": "two", "options": {"stop": []}}),
        (Anthropic, {"stop": "two", "stop_sequences": ["two"]}),
        (Chat, {"stop": "two", "truncate": "auto", "truncation": True}),
    ],
)
def test_two_spellings_agree_in_any_form(played, dialect, fields):
    expected = answer(played, dialect, Ask([("user", "Count!")], stops=["two"]))
    assert answer(played, dialect, Ask([("user", "Count!")]), **fields) == expected


def held(schema):
    return {"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}}


@pytest.mark.parametrize(
    ("dialect", "fields", "words"),
    [
        (Ollama, held({"required": 1}), "response_format: The schema cannot"),
        (
            Ollama,
            {"stop": "a", "options": {"stop": ["b"]}},
            "'stop': it contradicts 'options.stop'",
        ),
        (Ollama, {"options": {}, "max_tokens": 1, "max_completion_tokens": 2}, "s 'max_tokens'"),
        (Ollama, {"temperature": 9, "options": {}}, "Invalid 'temperature'"),
        (Anthropic, {"stop": ["a" * 999]}, "Invalid 'stop[0]'"),
        (Anthropic, {"output_format": {"type": "json_schema"}}, "'output_format.schema' is req"),
        (Chat, {"truncate": False, "truncate_prompt_tokens": 9}, "contradicts 'truncate'"),
        (
            Anthropic,
            {"reasoning_effort": "low", "output_config": {"effort": "max"}},
            "'output_config.effort': it contradicts 'reasoning_effort'",
        ),
        (
            Anthropic,
            {"think": True, "output_config": {"effort": "none"}},
            "'output_config.effort': it contradicts 'think'",
        ),
    ],
)
def test_a_refusal_names_what_was_sent(played, dialect, fields, words):
    response = send(played, dialect, Ask([("user", "Count!")]), **fields)
    assert response.status_code == 400 and words in dialect.complaint(response.json())


def test_an_ignored_field_is_named_as_it_was_sent(played):
    form = {"type": "json_schema", "schema": {"const": 1}, "odd": 1}
    for dialect, fields, name in [
        (Ollama, {"num_ctx": 10**7}, "num_ctx"),
        (Anthropic, {"output_format": form}, "output_format.odd"),
    ]:
        response = send(played, dialect, Ask([("user", "Count!")]), **fields)
        assert response.raise_for_status().headers[IGNORED_FIELDS_HEADER] == name


@pytest.mark.parametrize(
    ("dialect", "kind"), [(Chat, "file"), (Responses, "input_file"), (Anthropic, "document")]
)
def test_a_file_is_a_demand_unless_it_follows_a_result(played, dialect, kind):
    file, note = ("user", [{"type": kind}]), ("system", "Be quick.")
    loop = [("user", "Read it."), ("call", ("read", {})), ("result", "Attached.")]
    for turns in ([file], [file, file], [note, file], [("user", "Here:"), file, note]):
        offered = send(played, dialect, Ask([*loop, *turns], limit=1)).raise_for_status()
        assert kind in offered.headers[IGNORED_FIELDS_HEADER]
        for before in ([], [*loop, ("assistant", "Done.")]):
            demanded = send(played, dialect, Ask([*before, *turns], limit=1))
            assert demanded.status_code == 400 and f"'{kind}'" in demanded.text
