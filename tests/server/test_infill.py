"""Fill in the middle, on each route that has it."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from server.apis.llama.lines import Lines
from tests.live import events_of
from tests.server.scripts import BODY
from tests.server.test_agents import named
from tests.server.test_openapi import body_schema, check, check_reply

# As llama.vim sends them.
EDITOR = {
    "top_k": 40,
    "top_p": 0.9,
    "samplers": ["top_k", "top_p", "infill"],
    "cache_prompt": True,
    "t_max_prompt_ms": 500,
    "response_fields": ["content", "timings/prompt_n", "truncated", "absent"],
}


def infill(server, prefix="", suffix="z", **fields):
    body = {"model": "coder", "input_prefix": prefix, "input_suffix": suffix} | fields
    response = server.http.post("/infill", json=body)
    check(body, body_schema("/infill"))
    check_reply(response, "/infill")
    return response


def on_every_route(server, prefix, suffix="z", model="coder", stop=()):
    asked, stop = {"model": model, "prompt": prefix, "suffix": suffix}, list(stop)
    return [
        server.http.post("/v1/completions", json=asked | {"max_tokens": 50, "stop": stop}),
        server.http.post(
            "/api/generate", json=asked | {"stream": False, "options": {"stop": stop}}
        ),
        infill(server, prefix, suffix, model=model, stop=stop),
    ]


def filled(server, *arguments, **options):
    """The text and the prompt's length, on which all routes agree."""
    first, second, third = (
        r.raise_for_status().json() for r in on_every_route(server, *arguments, **options)
    )
    [result] = {
        (first["choices"][0]["text"], first["usage"]["prompt_tokens"]),
        (second["response"], second["prompt_eval_count"]),
        (third["content"], third["tokens_evaluated"]),
    }
    return result


def test_a_gap_ends_at_a_marker_and_a_marker_in_a_file_is_text(played):
    assert filled(played, "q") == ("x", 5)
    assert filled(played, "q<|fim_middle|>q", "<|end|>")[1] > 20


@pytest.mark.parametrize("typed", [" ", " t", " tu", " tur", " turn"])
def test_a_prefix_that_ends_inside_a_token_is_healed(played, typed):
    text, count = filled(played, f"q{typed}", "# heal", stop=[typed])
    assert typed + text == " turns on".removesuffix(" on" * (typed == " "))
    assert count == filled(played, "q", "# heal")[1]


def test_a_healed_reply_keeps_what_was_typed_whatever_the_model_prefers(played):
    asked = {"model": "coder", "prompt": "q tur", "suffix": "z", "logprobs": 0, "max_tokens": 9}
    [choice] = played.http.post("/v1/completions", json=asked).json()["choices"]
    assert "".join(choice["logprobs"]["tokens"]).startswith(" tur" + choice["text"])
    assert choice["logprobs"]["text_offset"][0] == 1


def test_another_model_is_refused_with_the_reason(played):
    for response in on_every_route(played, "a", model="m"):
        assert response.status_code == 400
        assert "suffix" in response.text
        assert "its tokenizer has no tokens" in response.text
    for odd in ({"echo": True}, {"prompt": [5]}):
        body = {"model": "coder", "prompt": "a", "suffix": "b"} | odd
        assert played.http.post("/v1/completions", json=body).json()["error"]["param"] in odd


@pytest.mark.parametrize(
    ("fields", "content", "stop_type"),
    [
        ({}, BODY, "eos"),
        ({"n_indent": 1}, BODY[:-1], "limit"),
        ({"n_indent": 2}, "if a:\n\t\tb\n\t\tc\n", "limit"),
        ({"t_max_predict_ms": 1e-6, "n_predict": 99}, "if a:\n", "limit"),
        ({"stop": ["\tc"]}, "if a:\n\t\tb\n\t", "word"),
        ({"n_predict": 0}, "", "limit"),
        ({"grammar": 'root ::= "if" | "for"'}, "if", "eos"),
    ],
)
def test_an_editors_limits_are_kept(played, fields, content, stop_type):
    whole = infill(played, "# lines!", **fields).json()
    chunks = events_of(infill(played, "# lines!", stream=True, **fields))
    assert (whole["content"], whole["stop_type"]) == (content, stop_type)
    assert ("".join(c["content"] for c in chunks), chunks[-1]["stop_type"]) == (content, stop_type)


@given(st.lists(st.text("a \t\n", max_size=4)), st.integers(0, 3))
def test_where_lines_end_does_not_depend_on_tokens(pieces, indent):
    def shown(texts):
        lines, text = Lines(indent), ""
        for piece in texts:
            text += "" if lines.has_ended else lines.push(piece, is_late=False)
        return text if lines.has_ended else text + lines.flush()

    assert shown(pieces) == shown(["".join(pieces)])
    assert indent or shown(pieces) == "".join(pieces)


def test_the_oldest_extra_files_give_way_and_are_named(played):
    extra = [{"filename": name, "text": "y" * 45} for name in "abcd"]
    warming = infill(played, "", "", input_extra=extra, n_predict=0, samplers=[])
    assert named(warming) == ["input_extra[0]"]
    response = infill(played, "q", input_extra=extra[1:], n_predict=9, **EDITOR)
    assert response.json() == {"content": "x", "timings/prompt_n": 4, "truncated": False}
    assert named(response) == ["t_max_prompt_ms", "samplers"]
    assert infill(played, "y" * 200).json()["error"]["type"] == "exceed_context_size_error"


@pytest.mark.parametrize("typed", [" t", " tur", " turn"])
def test_healed_tokens_have_their_logprobs_on_both_routes(played, typed):
    asked = {"model": "coder", "prompt": f"q{typed}", "suffix": "# heal"}
    [choice] = played.http.post("/v1/completions", json=asked | {"logprobs": 0}).json()["choices"]
    ollama = played.http.post("/api/generate", json=asked | {"logprobs": True, "stream": False})
    tokens = [entry["token"] for entry in ollama.json()["logprobs"]]
    assert "".join(tokens) == " turns on"
    assert tokens == choice["logprobs"]["tokens"][: len(tokens)]
