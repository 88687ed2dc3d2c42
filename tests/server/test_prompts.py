"""Templates, truncation, /tokenize and /detokenize, on the running server."""

import json

import jsonschema
import openai
import pytest
from transformers import PreTrainedTokenizerFast

from engines.loading.sources import locate
from server.http.wire import DROPPED_MESSAGES_HEADER, IGNORED_FIELDS_HEADER
from tests import tiny
from tests.in_process import serving
from tests.live import SMOL, failure_of, output_of, user
from tests.server.test_refusals import refusal
from tests.vocabularies import CL100K_PATTERN, TEXTS, TRAINED
from tokenizers_ext.tokenizer import Tokenizer

THINKING = tiny.TEMPLATE + "{% if enable_thinking is false %}<think></think>{% endif %}"


def tokenize(server, **fields):
    return server.http.post("/tokenize", json=fields)


def prompt_of(server, model=None, **fields):
    tokens = tokenize(server, model=model, **fields).raise_for_status().json()["tokens"]
    return server.http.post("/detokenize", json={"model": model, "tokens": tokens}).json()["prompt"]


def test_tokens_equal_transformers(smol):
    # AutoTokenizer would rebuild it as GPT-2's, and lose the split at digits.
    reference = PreTrainedTokenizerFast.from_pretrained(locate(SMOL).folder)
    for text in TEXTS:
        ids = reference.encode(text)
        listing = {"count": len(ids), "max_model_len": 512, "tokens": ids, "token_strs": None}
        assert tokenize(smol, prompt=text).json() == listing
        assert prompt_of(smol, prompt=text) == text
    ids = reference.apply_chat_template(user("Hi"), add_generation_prompt=True, return_dict=False)
    assert tokenize(smol, model=SMOL, messages=user("Hi")).json()["tokens"] == ids
    assert smol.chat("Hi", max_tokens=1).usage.prompt_tokens == len(ids)


def test_each_tokens_display(smol):
    shown = tokenize(smol, prompt="a mill🌾", return_token_strs=True).json()["token_strs"]
    assert shown[:2] == ["a", " mill"]
    assert "".join(shown[2:]) == r"\xf0\x9f\x8c\xbe"


def test_a_prompt_past_the_limit_is_still_counted(smol):
    assert tokenize(smol, messages=user("mill " * 600)).json()["count"] == 631


@pytest.mark.parametrize(
    ("route", "fields", "code", "param"),
    [
        ("/tokenize", {}, "missing_required_parameter", "prompt"),
        ("/tokenize", {"prompt": "a", "messages": user("a")}, "invalid_value", "prompt"),
        ("/tokenize", {"prompt": ["a"]}, "invalid_value", "prompt"),
        ("/tokenize", {"content": "a", "prompt": "a"}, "unsupported_parameter", "content"),
        ("/detokenize", {"tokens": [1, 49152]}, "invalid_value", "tokens[1]"),
        ("/detokenize", {"tokens": [-1]}, "invalid_value", "tokens[0]"),
    ],
)
def test_bad_requests_are_named(smol, route, fields, code, param):
    assert refusal(smol.http.post(route, json=fields)) == (400, code, param)


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"chat_template": "{{ 1 }}"}, "chat_template_error"),
        ({"chat_template_kwargs": {"messages": []}}, "chat_template_error"),
        ({"add_generation_prompt": True, "continue_final_message": True}, "invalid_value"),
        ({"truncation": "left"}, "invalid_value"),
    ],
)
def test_bad_prompt_fields_are_named(smol, fields, code):
    assert refusal(smol.post(**fields)) == (400, code, next(iter(fields)))


def test_a_reply_is_continued(smol):
    question = "Name three rivers."
    words = smol.text(question).split(" ")
    start = {"role": "assistant", "content": [{"type": "text", "text": " ".join(words[:3])}]}
    fields = {"continue_final_message": True, "max_tokens": 16, "temperature": 0}
    reply = smol.post(messages=[*user(question), start], **fields).json()["choices"][0]
    assert reply["message"]["content"].startswith(" " + " ".join(words[3:]))


@pytest.mark.parametrize("size", [60, 4900])
def test_truncation_drops_the_oldest_turns_and_says_how_many(smol, size):
    system = {"role": "system", "content": "Be brief."}
    turn = [*user("mill " * 30), {"role": "assistant", "content": "Yes."}]
    messages = [system, *turn * size, *user("Hi")]
    assert refusal(smol.post(messages=messages))[1] == "context_length_exceeded"
    response = smol.post(messages=messages, truncation="auto", max_tokens=1)
    dropped = response.json()["dropped_messages"]
    assert response.headers[DROPPED_MESSAGES_HEADER] == str(dropped)
    kept = [system, *messages[1 + dropped :]]
    assert (
        response.json()["usage"]["prompt_tokens"] == tokenize(smol, messages=kept).json()["count"]
    )
    assert 200 < response.json()["usage"]["prompt_tokens"] < 512


def test_truncation_never_cuts_the_last_turn(smol):
    response = smol.post(messages=[*user("a"), *user("mill " * 600)], truncation="auto")
    assert refusal(response)[1] == "context_length_exceeded"


@pytest.fixture(scope="module")
def every_format(tmp_path_factory, cache_dir):
    root, models = tmp_path_factory.mktemp("formats"), {}
    for kind, write in TRAINED.items():
        tiny.save_model(folder := root / kind, vocab_size=640)
        for name in ("tokenizer.json", "tokenizer_config.json"):
            (folder / name).unlink()
        write(folder)
        end = "</s>" if kind == "tekken" else "<|end|>"
        tiny.edit_json(folder / "generation_config.json", eos_token_id=None)
        tiny.edit_json(folder / "config.json", eos_token_id=None)
        models[kind] = {"source": str(folder), "tokenizer": {"eos_token": end}}
    (root / "thinking.jinja").write_text(THINKING)
    models["bpe"]["chat_template"] = str(root / "thinking.jinja")
    models["thinks"] = models["tekken"] | {"chat_template": tiny.TEMPLATE + "<think>\n"}
    special = {text: 400 + n for n, text in enumerate(tiny.SPECIAL)}
    other = {"file": str(root / "tiktoken" / "vocab.tiktoken"), "pattern": CL100K_PATTERN}
    models["named"] = models["bpe"] | {"tokenizer": other | {"special_tokens": special}}
    tiny.save_model(root / "small", vocab_size=280)
    models["small"] = str(root / "small")
    config = {
        "models": models,
        "preload": False,
        "schema_in_prompt": False,
        "chat_template": tiny.TEMPLATE,
    }
    with serving(config=json.dumps(config), cache_dir=cache_dir, ready=False) as server:
        yield server


def test_tokenizing_loads_no_weights(every_format):
    for model in TRAINED:
        assert prompt_of(every_format, model, prompt="the", add_special_tokens=False) == "the"
    assert tokenize(every_format, model="named", prompt="<|start|>").json()["tokens"] == [401]
    assert {model.state for model in every_format.models().values()} == {"unloaded"}


@pytest.mark.parametrize("model", TRAINED)
def test_a_schema_holds_on_every_format(every_format, model):
    properties = {"a": {"type": "string", "maxLength": 6}, "b": {"enum": [1, "the mill", [2]]}}
    schema = {"properties": properties, "required": ["a", "b"], "additionalProperties": False}
    schema["type"] = "object"
    wanted = {"type": "json_schema", "json_schema": {"name": "s", "schema": schema}}
    options = {"response_format": wanted, "temperature": 1, "seed": 0, "max_tokens": 200, "n": 8}
    for choice in every_format.chat(model=model, reasoning_effort="none", **options).choices:
        assert choice.finish_reason == "stop", choice.message.content
        jsonschema.validate(json.loads(choice.message.content), schema)


def test_a_continuation_keeps_its_leading_space(every_format):
    model = "sentencepiece-bpe"
    [the] = tokenize(every_format, model=model, prompt="the").json()["tokens"]
    for continues, expected in [(False, "the"), (True, " the")]:
        fields = {"logit_bias": {the: 100}, "continue_final_message": continues}
        reply = every_format.post(model=model, **fields).json()
        assert reply["choices"][0]["message"]["content"] == expected


def test_thinking_is_switched_off_only_on_request(every_format):
    plain = prompt_of(every_format, messages=user("a"))
    for fields in (
        {"reasoning_effort": "none"},
        {"chat_template_kwargs": {"enable_thinking": False}},
    ):
        assert prompt_of(every_format, messages=user("a"), **fields) == plain + "<think></think>"
    response = every_format.post(
        reasoning_effort="none", chat_template_kwargs={"enable_thinking": True}
    )
    assert refusal(response) == (400, "invalid_value", "reasoning_effort")
    response = every_format.post(chat_template_kwargs={"enable_thinkng": False})
    assert response.headers[IGNORED_FIELDS_HEADER] == "chat_template_kwargs.enable_thinkng"


def test_thoughts_are_bounded_and_come_apart(every_format):
    fields = {"model": "thinks", "max_tokens": 200, "reasoning_effort": "minimal"}
    fields |= {"temperature": 0, "extra_body": {"structured_outputs": {"choice": ["a", "b"]}}}
    completions = every_format.client.chat.completions
    plain = completions.create(messages=user("a"), **fields)
    with completions.stream(messages=user("a"), **fields) as stream:
        streamed = stream.get_final_completion().choices[0].message
    message = plain.choices[0].message
    assert message.content in ("a", "b")
    assert 128 < plain.usage.completion_tokens < 145
    assert (streamed.content, streamed.reasoning_content) == (
        message.content,
        message.reasoning_content,
    )


def test_thoughts_are_an_item_of_a_response(every_format):
    fields = {"model": "thinks", "input": "a", "max_output_tokens": 200, "temperature": 0}
    fields |= {"reasoning": {"effort": "minimal"}}
    fields["extra_body"] = {"structured_outputs": {"choice": ["a", "b"]}}
    with every_format.client.responses.stream(**fields) as stream:
        response = stream.get_final_response()
    assert [item.type for item in response.output] == ["reasoning", "message"]
    assert response.output[0].content[0].text
    assert (
        128 <= response.usage.output_tokens_details.reasoning_tokens < response.usage.output_tokens
    )


def test_a_tokenizer_too_large_for_its_model(every_format):
    with pytest.raises(openai.BadRequestError, match=r"ids up to 299, but .* only up to 279"):
        every_format.chat(model="small")


@pytest.mark.slow
def test_the_command_shows_the_tokens_of_a_model_or_a_file(tmp_path, cache_dir):
    shown = output_of("tokenize", "--model", SMOL, "a mill\x1b", cache_dir=cache_dir)
    assert shown.splitlines()[::2] == [r"a| mill|\x1b|", "3 tokens, 7 characters"]
    TRAINED["tiktoken"](tmp_path)
    ids = Tokenizer.load(tmp_path).encode("the mill")
    (tmp_path / "tokenizer_config.json").unlink()
    arguments = ("--model", tmp_path / "vocab.tiktoken", "the mill")
    assert "--pattern" in failure_of(*arguments, command="tokenize", cache_dir=cache_dir)
    colour = {"FORCE_COLOR": "1", "TERM": "xterm-256color", "NO_COLOR": ""}
    shown = output_of(
        "tokenize", *arguments, "--pattern", CL100K_PATTERN, cache_dir=cache_dir, env=colour
    )
    assert (shown.count("\x1b[0m"), shown.splitlines()[1]) == (len(ids), json.dumps(ids))
