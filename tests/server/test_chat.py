"""SmolLM2-135M through the OpenAI SDK."""

import json
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import pytest
import torch
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from pydantic import BaseModel, Field
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast

from engines.loading.sources import locate
from tests.live import SMOL, user

STORY = "Tell me a story about a mill."
WHEAT = "Repeat exactly: 水車 🌾 水車 🌾 水車"


@pytest.fixture(scope="module")
def reference():
    folder = locate(SMOL).folder
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    return model, PreTrainedTokenizerFast.from_pretrained(folder)


def joined_bytes(choice):
    return b"".join(bytes(entry.bytes) for entry in choice.logprobs.content)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("What is the capital of France?", {}),
        (WHEAT, {}),
        pytest.param(STORY * 35, {"repetition_penalty": 1.3}, marks=pytest.mark.slow),
    ],
)
def test_greedy_text_equals_transformers(exact_smol, reference, text, options):
    model, tokenizer = reference
    inputs = tokenizer.apply_chat_template(
        user(text), add_generation_prompt=True, return_tensors="pt"
    )
    prompt = inputs["input_ids"].shape[1]
    written = model.generate(**inputs, do_sample=False, max_new_tokens=32, **options)[0, prompt:]
    reply = exact_smol.chat(text, max_tokens=32, **options)
    assert reply.choices[0].message.content == tokenizer.decode(written, skip_special_tokens=True)
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (prompt, len(written))
    ended = written[-1] == tokenizer.eos_token_id
    assert reply.choices[0].finish_reason == ("stop" if ended else "length")


def test_logprobs_equal_transformers(exact_smol, reference):
    model, tokenizer = reference
    inputs = tokenizer.apply_chat_template(
        user(STORY), add_generation_prompt=True, return_tensors="pt"
    )
    best = model(**inputs).logits[0, -1].log_softmax(0).topk(5)
    [entry] = (
        exact_smol.chat(STORY, max_tokens=1, logprobs=True, top_logprobs=5)
        .choices[0]
        .logprobs.content
    )
    assert [top.token for top in entry.top_logprobs] == [tokenizer.decode(i) for i in best.indices]
    assert [top.logprob for top in entry.top_logprobs] == pytest.approx(
        best.values.tolist(), abs=1e-3
    )
    assert entry.logprob == entry.top_logprobs[0].logprob


def test_replies_and_chunks_are_the_sdks_own_types(smol):
    options = {"max_tokens": 5, "n": 2, "logprobs": True, "top_logprobs": 2}

    def parsed(kind, text):
        own = {key: value for key, value in json.loads(text).items() if key != "timings"}
        return kind.model_validate_json(json.dumps(own), strict=True, extra="forbid")

    parsed(ChatCompletion, smol.post(**options).text)
    response = smol.post(**options, stream=True, stream_options={"include_usage": True})
    assert response.headers["content-type"].startswith("text/event-stream")
    *events, done, rest = response.text.split("\n\n")
    assert (done, rest) == ("data: [DONE]", "")
    *chunks, last = (parsed(ChatCompletionChunk, e.removeprefix("data: ")) for e in events)
    assert last.choices == []
    assert last.usage.total_tokens == last.usage.prompt_tokens + last.usage.completion_tokens
    assert all(chunk.usage is None and chunk.id == last.id for chunk in chunks)


@pytest.mark.parametrize(
    "options",
    [
        {"messages": user(WHEAT), "temperature": 0},
        {"messages": user(STORY), "temperature": 2, "seed": 3, "n": 3},
        {"messages": user(STORY), "seed": 4, "n": 2, "stop": ["he ", "ll"]},
    ],
)
def test_streamed_equals_plain(smol, options):
    options = options | {"model": SMOL, "max_tokens": 20, "logprobs": True}
    plain = smol.client.chat.completions.create(**options)
    with smol.client.chat.completions.stream(
        **options, stream_options={"include_usage": True}
    ) as s:
        streamed = s.until_done().current_completion_snapshot
    assert streamed.usage.completion_tokens == plain.usage.completion_tokens
    for ours, theirs in zip(streamed.choices, plain.choices, strict=True):
        assert ours.message.content == theirs.message.content
        assert ours.finish_reason == theirs.finish_reason
        assert joined_bytes(theirs).decode(errors="replace") == theirs.message.content
        assert not ours.message.content or joined_bytes(ours) == joined_bytes(theirs)


@pytest.mark.parametrize(("start", "end"), [(0, 2), (6, 8), (7, 19), (21, 22)])
def test_stops_match_inside_and_across_tokens(smol, start, end):
    whole = smol.text(STORY)
    stop = whole[start:end]
    [choice] = smol.chat(STORY, stop=stop, logprobs=True).choices
    assert (choice.message.content, choice.finish_reason) == (whole.partition(stop)[0], "stop")
    assert joined_bytes(choice) == choice.message.content.encode()


def test_text_held_for_a_stop_is_released_at_the_end(smol):
    whole = smol.text(STORY)
    [choice] = smol.chat(STORY, stop=whole[-9:] + "\0").choices
    assert (choice.message.content, choice.finish_reason) == (whole, "length")


def test_special_tokens_appear_nowhere(smol):
    [ended] = smol.chat("Say hi.", max_tokens=60, logprobs=True, top_logprobs=20).choices
    assert ended.finish_reason == "stop"
    assert "<|" not in ended.model_dump_json()
    forced = smol.chat(logit_bias={"1": 100}, max_tokens=3, logprobs=True)
    assert (forced.choices[0].message.content, forced.choices[0].logprobs.content) == ("", [])
    assert forced.usage.completion_tokens == 3


def test_a_seed_gives_one_reply_under_any_load(smol):
    def ask(seed):
        return smol.text(f"{STORY} Number {seed % 3}.", temperature=1, seed=seed)

    alone = [ask(seed) for seed in range(6)]
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(ask, range(6))) == alone
    assert len(set(alone)) == 6


def test_choices_differ(smol):
    reply = smol.chat(STORY, temperature=1, seed=1, n=3)
    assert [choice.index for choice in reply.choices] == [0, 1, 2]
    assert len({choice.message.content for choice in reply.choices}) == 3
    assert reply.usage.completion_tokens == 3 * 16


@pytest.mark.parametrize("narrowest", [{"top_k": 1}, {"top_p": 0}, {"min_p": 1}])
def test_each_filter_can_narrow_sampling_to_greedy(smol, narrowest):
    assert smol.text(STORY, temperature=2, **narrowest) == smol.text(STORY)


@pytest.mark.parametrize("penalty", ["presence_penalty", "frequency_penalty"])
def test_a_negative_penalty_brings_repeats(smol, penalty):
    def distinct(**options):
        [choice] = smol.chat(STORY, max_tokens=30, logprobs=True, **options).choices
        return len({entry.token for entry in choice.logprobs.content})

    assert distinct(**{penalty: -2}) < distinct(**{penalty: 2})


def test_the_next_turn_reuses_the_conversation(smol):
    messages = user("Name one river in Portugal.")
    first = smol.chat(messages=messages)
    messages += [first.choices[0].message, *user("And one in Spain?")]
    cached = smol.chat(messages=messages).usage.prompt_tokens_details.cached_tokens
    assert cached == first.usage.total_tokens - 1  # The last token was never fed back.


def test_the_smaller_token_limit_holds(smol):
    assert smol.chat(STORY, max_tokens=9, max_completion_tokens=3).usage.completion_tokens == 3
    assert smol.chat(STORY, max_tokens=None, max_completion_tokens=4).usage.completion_tokens == 4


@pytest.mark.parametrize("max_tokens", [None, 10**12])
def test_a_reply_may_run_to_the_end_of_the_context(smol, max_tokens):
    reply = smol.chat("mill " * 470, max_tokens=max_tokens, logit_bias={"2": -100})
    assert (reply.usage.total_tokens, reply.choices[0].finish_reason) == (512, "length")


def test_developer_messages_and_text_parts(smol):
    parts = [{"type": "text", "text": "Name a"}, {"type": "text", "text": "colour."}]
    spelled = [{"role": "developer", "content": "Be brief."}, *user(parts)]
    plain = [{"role": "system", "content": "Be brief."}, *user("Name a\ncolour.")]
    assert smol.text(messages=spelled) == smol.text(messages=plain)


class Address(BaseModel):
    city: str = Field(max_length=20)
    kind: Literal["home", "work"]


class Person(BaseModel):
    name: str = Field(max_length=20)
    age: int | None = Field(ge=0, le=120)
    addresses: list[Address] = Field(min_length=1, max_length=2)


def test_parse_fills_nested_models(smol):
    reply = smol.client.chat.completions.parse(
        model=SMOL, messages=user("Ada, 36, lives in London."), response_format=Person, n=2, seed=1
    )
    assert [type(choice.message.parsed.addresses[0]) for choice in reply.choices] == [Address] * 2
    replayed = smol.chat(messages=[*user("Who?"), reply.choices[0].message, *user("Thanks.")])
    assert replayed.usage.completion_tokens > 0


def test_json_object_is_complete_only_when_it_says_stop(smol):
    def ask(**options):
        question = "Reply with a JSON object that has one key, city, set to Paris."
        reply = smol.chat(question, response_format={"type": "json_object"}, **options)
        return reply.choices[0], reply.usage.completion_tokens

    whole, tokens = ask(max_tokens=100)
    assert whole.finish_reason == "stop"
    assert isinstance(json.loads(whole.message.content), dict)
    assert ask(max_tokens=tokens)[0].finish_reason == "stop"
    assert ask(max_tokens=tokens - 1)[0].finish_reason == "length"
    assert ask(max_tokens=100, stop="}")[0].finish_reason == "length"


def test_models_and_health(smol):
    assert (smol.models()[SMOL].engine, smol.models()[SMOL].dtype) == ("native", "q8")
    assert [model.id for model in smol.client.models.list()] == [SMOL]
    assert smol.client.models.retrieve(SMOL).id == SMOL
    assert smol.http.get(f"/v1/models/{SMOL}").json()["object"] == "model"
    assert smol.http.get("/health").json() == {"status": "ok"}
