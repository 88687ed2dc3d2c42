"""One table over all dialects: an equal request gets an equal reply, and an equal refusal."""

import json
from dataclasses import replace

import pytest

from server.http.wire import IGNORED_FIELDS_HEADER
from tests.in_process import serving
from tests.live import SMOL, wait_until
from tests.server.dialects import DIALECTS, Ask, Chat, answer, send
from tests.server.scripts import CITY
from tests.server.test_openapi import body_schema, check, check_reply

WEATHER = {"weather": CITY}
TWICE = [("weather", {"city": 'B"é\n'})] * 2


def asking(text, **options):
    return Ask([("user", text)], **options)


# A request, and its reply's text, thoughts and calls, and whether that is cut.
TABLE = {
    "text": (asking("Count!", system="Be brief."), "one, two. three 🌾 four", "", [], False),
    "a stop": (asking("Count!", stops=["o. t", "four"]), "one, tw", "", [], False),
    "a limit": (asking("Count!", limit=2), "on", "", [], True),
    "a history": (
        Ask([("user", "Count!"), ("assistant", "No."), ("user", "returned")]),
        "Done.",
        "",
        [],
        False,
    ),
    "thoughts": (asking("Think!", thinks=True), "So.", "Let me see now.", [], False),
    "a schema": (asking("City?", schema=CITY), '{"city": "Oslo"}', "", [], False),
    "a stop in a schema": (
        asking("City?", schema=CITY, stops=["lo"]),
        '{"city": "Os',
        "",
        [],
        True,
    ),
    "a call": (asking("One?", tools=WEATHER), "", "", [("weather", {"city": "Oslo"})], False),
    "all at once": (asking("Weather?", tools=WEATHER, thinks=True), "Wait.", "Hm 🌾", TWICE, False),
    "a cut call": (asking("One?", tools=WEATHER, limit=42), "", "", [], True),
    "a result": (
        Ask(
            [("user", "One?"), ("call", ("weather", {"city": "Oslo"})), ("result", "4")],
            tools=WEATHER,
        ),
        "Done.",
        "",
        [],
        False,
    ),
}
every_dialect = pytest.mark.parametrize("dialect", DIALECTS)


@every_dialect
@pytest.mark.parametrize("case", TABLE)
def test_equal_requests_get_equal_replies(played, dialect, case):
    ask, *expected = TABLE[case]
    reference = answer(played, Chat, ask)
    assert [reference.text, reference.thoughts, reference.calls, reference.is_cut] == expected
    for stream in (False, True):
        response = send(played, dialect, ask, stream)
        assert dialect.read(response, stream) == reference
        assert IGNORED_FIELDS_HEADER not in response.headers
        if case == "all at once":
            check(dialect.body(ask, stream), body_schema(dialect.path))
            check_reply(response, dialect.path)


@every_dialect
@pytest.mark.slow
def test_a_real_model_reads_the_very_same_prompt(smol, dialect):
    turns = [("user", "I am Ada."), ("assistant", "Hello."), ("user", "Who am I?")]
    ask = Ask(turns, f"You speak {dialect.__name__}.", model=SMOL, limit=8)
    reference, before = answer(smol, Chat, ask), smol.metric("cached_tokens_total")
    assert answer(smol, dialect, ask, stream=True) == reference
    assert smol.metric("cached_tokens_total") - before == reference.prompt_tokens - 1


@every_dialect
def test_refusals_have_its_shape_and_name_its_fields(played, dialect):
    hello = asking("Hello")
    for ask, status, words in [
        (replace(hello, model="absent"), 404, "absent"),
        (replace(hello, model="embeds"), 400, "embedding model"),
        (replace(hello, temperature=3), 400, "temperature"),
        (replace(hello, stops=list("abcd")), 400, f"'{dialect.stops_field}'"),
        (replace(hello, tools=dict.fromkeys("abcd", CITY)), 400, "max_tools"),
        (Ask(hello.turns * 10), 400, f"'{dialect.messages_field}'"),
        (replace(hello, schema={"required": 1}), 400, "format: The schema"),
        (asking("x" * 100, model="short"), 400, "118 tokens"),
    ]:
        response = send(played, dialect, ask, stream=True)
        assert response.status_code == status, response.text
        assert words in dialect.complaint(response.json())
        check_reply(response, dialect.path)
    for response in (played.http.post(dialect.path, content="{"), played.http.get(dialect.path)):
        assert response.status_code in (400, 405)
        assert dialect.complaint(response.json())


@every_dialect
def test_what_is_unknown_is_named_and_tokens_are_counted(played, dialect):
    def counts():
        requests = played.metric("requests_total", route=dialect.path, outcome="ok")
        return requests, played.metric("prompt_tokens_total")

    before = counts()
    response = send(played, dialect, asking("Hello"), stream=True, novel=1)
    assert response.headers[IGNORED_FIELDS_HEADER] == "novel"
    expected = before[0] + 1, before[1] + dialect.read(response, True).prompt_tokens
    wait_until(lambda: counts() == expected, seconds=20)


@every_dialect
def test_a_client_that_leaves_frees_its_slot(played, dialect):
    body = dialect.body(asking("Endless!", limit=100_000), True)
    with played.http.stream("POST", dialect.path, json=body) as response:
        assert any("mill" in line for line in response.iter_lines())
    wait_until(lambda: played.metric("requests_total", route=dialect.path, outcome="cancelled"), 20)
    wait_until(lambda: played.metric("running_sequences") == 0, seconds=20)


@every_dialect
def test_a_fault_in_a_stream_is_its_last_event(played, dialect):
    schema = {
        "type": "array",
        "minItems": 3,
        "uniqueItems": True,
        "items": {"pattern": "^[ab]$", "type": "string"},
    }
    response = send(played, dialect, asking("Hello", schema=schema, limit=5000), stream=True)
    last = json.loads(response.text.strip().rpartition("\n")[2].removeprefix("data: "))
    assert "schema" in dialect.complaint(last)


def test_keys_and_guards_answer_in_each_dialect(tiny_folder, cache_dir):
    config = "api_keys: [none, sk-other]"
    with serving(tiny_folder, config=config, cache_dir=cache_dir) as server:
        ask = asking("Hello", model=server.model, limit=1)
        for dialect in DIALECTS:
            for headers, status in [
                ({}, 401),
                ({"x-api-key": "wrong"}, 401),
                ({"x-api-key": "sk-other"}, 200),
                ({"x-api-key": "sk-other", "authorization": "Bearer stand-in"}, 200),
                ({"x-api-key": "stand-in", "authorization": "Bearer sk-other"}, 200),
                ({"host": "example.com"}, 403),
                ({"origin": "https://example.com"}, 403),
            ]:
                response = send(server, dialect, ask, headers=headers)
                assert response.status_code == status
                assert status == 200 or dialect.complaint(response.json())


def test_an_alias_takes_any_name_but_the_served_ones(tiny_folder, cache_dir):
    models = {"a": str(tiny_folder), "b:latest": str(tiny_folder)}
    models["any"] = {"source": str(tiny_folder), "aliases": ["*"]}
    with serving(config=json.dumps({"models": models}), cache_dir=cache_dir) as server:
        assert list(server.models()) == ["a", "b:latest", "any"]
        for dialect, (name, meant) in zip(
            DIALECTS,
            [("a:latest", "a"), ("b", "b:latest"), ("claude-opus-5", "any"), ("llama3:8b", "any")],
            strict=True,
        ):
            before = server.metric("prompt_tokens_total", model=meant)
            assert send(server, dialect, asking("Hi", model=name, limit=1)).json()["model"] == name
            assert server.metric("prompt_tokens_total", model=meant) > before
        assert server.unload("mistyped").status_code == 404
        assert server.models()["any"].state == "loaded"
        assert server.post(model="x" * 257).status_code == 404
