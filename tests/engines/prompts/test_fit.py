"""A conversation that is too long loses its oldest part, seldom and in large steps."""

from itertools import pairwise
from random import Random

import pytest

from tests.engines.prompts.chatting import OURS, prompt, text_with
from tests.live import user

CONTEXT = 2000
SYSTEM = {"role": "system", "content": "Be brief."}
TOOLS = [{"function": {"name": "f"}}]


def turn(n, words):
    return [{"role": "assistant", "content": words, "reasoning_content": "Hm."}, *user(f"ask{n}.")]


def step(n, words):
    call = {"id": f"c{n}", "function": {"name": "f", "arguments": {"a": f"in{n}."}}}
    return [
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": f"c{n}", "content": f"out{n}. {words}"},
        {"role": "system", "content": f"note{n}."},
    ]


@pytest.mark.parametrize("name", ["plain", "strict", "gemma", "mistral v13"])
@pytest.mark.parametrize("grow", [turn, step])
def test_most_requests_keep_the_prompt_before_them(tmp_path, name, grow):
    text, rng = text_with(OURS[name], tmp_path, CONTEXT), Random(0)
    fields = {"truncation": "auto", "max_tokens": 1, "add_generation_prompt": False, "tools": TOOLS}
    messages, prompts = [SYSTEM, *user("The task.")], []
    for n in range(80):
        messages += grow(n, "the mill " * rng.randint(1, 12))
        made = prompt(text, messages, **fields)
        said = text.tokenizer.decode(made.ids)
        assert len(made.ids) < CONTEXT and "Be brief." in said
        if grow is step:
            assert "The task." in said and f"out{n}." in said
            for old in range(n):
                assert (f"in{old}." in said) == (f"out{old}." in said) == (f"note{old}." in said)
            assert made.dropped_messages == 3 * (n + 1 - said.count("note"))
        prompts += [made.ids] * bool(made.dropped_messages)
    reused = [new[: len(old)] == old for old, new in pairwise(prompts)]
    assert len(reused) > 20 and sum(reused) > 0.65 * len(reused)
    assert min(map(len, prompts)) > 0.3 * CONTEXT


def test_a_long_document_that_fits_is_not_dropped_for_a_round_number(tmp_path):
    text = text_with(OURS["plain"], tmp_path, CONTEXT)
    chat = [message for n in range(20) for message in turn(n, "Yes, " * 10)]
    document = [*turn(20, "Go on.")[:1], *user("q" * (CONTEXT * 3 // 4)), *turn(21, "Read.")]
    made = prompt(text, [*user("Hi"), *chat, *document], truncation="auto", max_tokens=1)
    assert made.dropped_messages and "qqq" in text.tokenizer.decode(made.ids)
