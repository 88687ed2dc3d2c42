"""Harmony's channels, as gpt-oss writes them."""

import json
from dataclasses import replace

import pytest

from constraints.channels import Channels, InChannels
from constraints.specs import Output, Tool, Tools
from constraints.tools.formats import FORMATS
from tests import tiny
from tests.constraints.test_json_schema import DIGIT, record
from tests.forms import Bench, folded

THOUGHT = "<|channel|>analysis<|message|>Hm, 水.<|end|><|start|>assistant"
FINAL = "<|channel|>final<|message|>"
OFFERED = Tools(FORMATS["harmony"], [Tool("add", record(a=DIGIT) | {"required": ["a"]})])


@pytest.fixture(scope="module")
def bench():
    backend = tiny.byte_level_tokenizer()
    backend.add_special_tokens(["<|return|>", *FORMATS["harmony"].markers])
    return Bench(backend, end="<|return|>")


def form_of(bench, output=None, tools=None, budget=None):
    form, prompt = (
        bench.compiler.compile(output, tools),
        bench.tokenizer.encode("<|start|>assistant"),
    )
    channels = Channels.after(prompt, bench.tokenizer, "<|channel|>", tools)
    constraint = InChannels(channels, form.constraint, budget, tiny.VOCAB_SIZE, [bench.end])
    return replace(form, constraint=constraint, thoughts=channels)


@pytest.mark.parametrize("tools", [None, OFFERED, replace(OFFERED, offered=[])])
@pytest.mark.parametrize("output", [None, Output("json", DIGIT)])
@pytest.mark.parametrize("ending", ["", "<|end|>"])
def test_analysis_is_thoughts_and_final_is_content(bench, tools, output, ending):
    reply = bench.replay(form_of(bench, output, tools), f"{THOUGHT}{FINAL}7{ending}")
    assert folded(reply) == ("7", "Hm, 水.", [], "stop")


@pytest.mark.parametrize("required", [False, True])
@pytest.mark.parametrize(
    "header",
    [
        "<|channel|>commentary to=functions.add <|constrain|>json",
        "<|channel|>commentary to=functions.add",
        "<|channel|>analysis to=functions.add code",
        " to=functions.add<|channel|>commentary json",
    ],
)
def test_a_call_has_its_recipient_before_or_after_its_channel(bench, header, required):
    form = form_of(bench, tools=replace(OFFERED, required=required))
    preamble = THOUGHT.replace("analysis", "commentary")
    reply = bench.replay(form, f'{THOUGHT}{preamble}{header}<|message|>{{"a": 1}}')
    assert folded(reply) == ("", "Hm, 水.\n\nHm, 水.", [["add", '{"a": 1}']], "tool_calls")


@pytest.mark.parametrize("seed", range(5))
def test_whatever_the_model_means_a_demand_is_met_within_the_budget(bench, seed):
    _, thoughts, [(_, arguments)], _ = folded(
        bench.ramble(form_of(bench, tools=replace(OFFERED, required=True), budget=4), seed)
    )
    assert json.loads(arguments)["a"] in range(10) and len(thoughts) < 40
    content, thoughts, calls, _ = folded(
        bench.ramble(form_of(bench, Output("json", DIGIT), budget=0), seed)
    )
    assert (json.loads(content) in range(10), thoughts, calls) == (True, "", [])


def test_without_room_for_thoughts_the_start_of_one_does_not_lead_to_a_call(bench):
    constraint = form_of(bench, tools=OFFERED, budget=0).constraint
    constraint.advance(bench.tokenizer.token_to_id("<|channel|>"))
    starts = {bench.tokenizer.decode([id_])[0] for id_ in constraint.mask().nonzero()[0]}
    assert starts == {"f", "c"}


def test_a_quoted_marker_is_text_in_any_channel(bench):
    said = "Use `<|constrain|>` and `<|message|>`."
    text = THOUGHT.replace("Hm, 水.", said) + FINAL + said
    deltas = bench.replay(form_of(bench, tools=OFFERED), text, top_logprobs=0)
    assert folded(deltas) == (said, said, [], "stop")
    assert [token.piece for d in deltas for token in d.sampled].count(b"<|constrain|>") == 2


def test_no_header_shows_in_a_reply_that_is_cut(bench):
    text = f'{THOUGHT}<|channel|>commentary to=functions.add<|message|>{{"a": 1}}'
    for limit in range(1, 55):
        reply = bench.replay(form_of(bench, tools=OFFERED), text, max_tokens=limit)
        content, thoughts, _, reason = folded(reply)
        assert (content, reason) == ("", "length") and "Hm, 水.".startswith(
            thoughts.strip("\ufffd")
        )
