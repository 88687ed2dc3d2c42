"""Whatever an agent sends reaches the model or is named, under every template."""

import json
import re
from itertools import pairwise
from random import Random

import pytest

from engines.prompts.conversation import Message, ToolCall
from engines.prompts.template import definition
from tests.engines.prompts.agents import Agent
from tests.engines.prompts.chatting import TEMPLATES, prompt, text_with

WORD = re.compile(r"[a-z]+\d{3}z")
THOUGHTS = "messages[].reasoning_content"
SEEDS = 12


@pytest.fixture(params=TEMPLATES)
def text(request, tmp_path):
    return text_with(request.param, tmp_path)


def is_question(message):
    return message["role"] == "user" and "reminder" not in message["content"]


def lost(messages, shown):
    """The fields whose words are missing. Only the running loop must keep its thoughts."""
    question = max((n for n, m in enumerate(messages) if is_question(m)), default=0)
    for index, message in enumerate(messages):
        said = {
            f"messages[{index}]": message["content"],
            "messages[].tool_calls": json.dumps(message.get("tool_calls")),
            THOUGHTS: message.get("reasoning_content", "") * (index > question),
        }
        for field, words in said.items():
            yield from ((field, word) for word in WORD.findall(words) if word not in shown)


def test_all_of_it_is_in_the_prompt_or_named(text):
    for seed in range(SEEDS):
        agent = Agent(seed)
        for messages in agent.requests():
            made = prompt(text, messages, tools=agent.tools)
            shown = text.tokenizer.decode(made.ids)
            assert [word for word in agent.schema_words if word not in shown] == [], seed
            losses = dict(lost(messages, shown))
            template, form = made.template, made.conversation.tools.format
            shows_thoughts = template.thoughts_place and template.takes_tools(form)
            may_name = {"messages[].role", *[THOUGHTS] * (not shows_thoughts)}
            assert losses.keys() <= {*made.losses} <= losses.keys() | may_name, seed
            # Some formats have no place for words beside a call.
            may_lose = ("preamble", *["thought"] * (not shows_thoughts))
            assert all(word.startswith(may_lose) for word in losses.values()), seed


def rewrites(template, *, in_loop):
    """Whether the template itself changes what came before a new step, or a new question."""
    tools = [definition("f", "Does.", {"type": "object", "properties": {}})]
    call = Message("", "assistant", "", "Hm.", [ToolCall("f", {}, "a" * 9)])
    step = [call, Message("", "tool", "Done.", call_id="a" * 9, name="f")]
    question = Message("", "user", "Well?")
    before = [Message("", "system", "Be brief.")] * template.has_system_role + [question]
    turn = [Message("", "assistant", "Yes.", "Hm."), Message("", "user", "And?")]
    histories = [before, before + step, before + step * 2]
    pairs = pairwise(histories) if in_loop else [(h, h + turn) for h in histories]
    return any(
        not template.trial(new, tools).startswith(template.trial(old, tools)) for old, new in pairs
    )


def test_a_request_that_appends_keeps_the_earlier_prompt(text):
    compared = 0
    for seed in range(SEEDS):
        agent = Agent(seed)
        asked = {"tools": agent.tools, "add_generation_prompt": False}
        prompts = [
            (m, prompt(text, m, **asked)) for m in agent.requests() if any(map(is_question, m))
        ]
        for (earlier, old), (later, new) in pairwise(prompts):
            added = later[len(earlier) :]
            # A question that follows no answer may have to be joined to what is before it.
            is_answered = any(m["role"] == "assistant" for m in added)
            if is_answered and not rewrites(new.template, in_loop=not any(map(is_question, added))):
                assert new.ids[: len(old.ids)] == old.ids, (seed, len(earlier))
                compared += 1
    assert compared or rewrites(new.template, in_loop=True)


def test_turns_in_any_order_make_a_prompt(text):
    def calling(*ids):
        calls = [{"id": id_, "function": {"name": "f", "arguments": {}}} for id_ in ids]
        return {"role": "assistant", "content": "", "tool_calls": calls}

    for seed in range(5 * SEEDS):
        rng, messages = Random(seed), []
        for n in range(rng.randint(1, 6)):
            role = rng.choice(["user", "assistant", "tool", "developer"])
            said = {"role": role, "content": f"word{n}", "tool_call_id": rng.choice("ab")}
            others = [calling("a"), calling("a", "b"), {"role": "assistant", "content": ""}]
            messages.append(rng.choice([said] * 4 + others))
        made = prompt(text, messages, tools=[{"function": {"name": "f"}}] * (seed % 2))
        shown = text.tokenizer.decode(made.ids)
        missing = [n for n, message in enumerate(messages) if message["content"] not in shown]
        assert {f"messages[{n}]" for n in missing} == {f for f in made.losses if f[-1] == "]"}, seed
        assert all(messages[n]["role"] == "assistant" for n in missing), seed
