"""Whatever an agent sends reaches the model or is named, under every template."""

import json
import re
from itertools import pairwise
from os.path import commonprefix
from random import Random

import pytest

from engines.prompts.conversation import Message, ToolCall
from engines.prompts.tools import definition
from tests.engines.prompts.agents import Agent
from tests.engines.prompts.chatting import TEMPLATES, prompt, shown, templates_but, text_with

WORD = re.compile(r"[a-z]+\d{3}z")
THOUGHTS = "messages[].reasoning_content"
LONG = "More than any closing marker has. " * 2
SEEDS = 12


@pytest.fixture
def text(request, tmp_path):
    return text_with(request.param, tmp_path)


def is_question(message):
    return message["role"] == "user" and "reminder" not in message["content"]


def lost(messages, text):
    """The fields whose words are missing. Only the running loop must keep its thoughts."""
    question = max((n for n, m in enumerate(messages) if is_question(m)), default=0)
    for index, message in enumerate(messages):
        said = {
            f"messages[{index}]": message["content"],
            "messages[].tool_calls": json.dumps(message.get("tool_calls")),
            THOUGHTS: message.get("reasoning_content", "") * (index > question),
        }
        for field, words in said.items():
            yield from ((field, word) for word in WORD.findall(words) if word not in text)


# That one shows the thoughts of the last step alone, and their loss is named.
@pytest.mark.parametrize("text", templates_but("LFM2.5-VL"), indirect=True)
def test_all_of_it_is_in_the_prompt_or_named(text):
    for seed in range(SEEDS):
        agent = Agent(seed)
        for messages in agent.requests():
            made = prompt(text, messages, tools=agent.tools)
            said = text.tokenizer.decode(made.ids)
            assert [word for word in agent.schema_words if word not in said] == [], seed
            losses = dict(lost(messages, said))
            template, form = made.template, made.conversation.tools.format
            shows_thoughts = template.thoughts_place and template.takes_tools(form)
            may_name = {"messages[].role", *[THOUGHTS] * (not shows_thoughts)}
            assert losses.keys() <= {*made.losses} <= losses.keys() | may_name, seed
            # Some formats have no place for words beside a call.
            may_lose = ("preamble", *["thought"] * (not shows_thoughts))
            assert all(word.startswith(may_lose) for word in losses.values()), seed


def rewritten(template, *, in_loop):
    """How much of a prompt's end the template itself changes for a new step, or a new question."""
    tools = [definition("f", "Does.", {"type": "object", "properties": {}})]
    call = Message("", "assistant", "", LONG, [ToolCall("f", {}, "a" * 9)])
    step = [call, Message("", "tool", "Done.", call_id="a" * 9, name="f")]
    turn = [Message("", "assistant", "Yes.", LONG), Message("", "user", "And?")]
    if not template.call_format:  # Its calls and results are turns.
        step = [Message("", "assistant", "Call.", LONG), Message("", "user", "Done.")]
    before = [Message("", "system", LONG)] * template.has_system_role + [Message("", "user", LONG)]
    histories = [before, before + step, before + step * 2]
    pairs = pairwise(histories) if in_loop else [(h, h + turn) for h in histories]
    texts = [[template.trial(history, tools) for history in pair] for pair in pairs]
    assert all(map(all, texts))
    return max(len(old) - len(commonprefix([old, new])) for old, new in texts)  # noqa: RUF071


# That one drops old steps' thoughts, which `rewritten` misses, since it finds no format in it.
@pytest.mark.parametrize("text", templates_but("LFM2.5-8B-A1B"), indirect=True)
def test_a_request_that_appends_keeps_the_earlier_prompt(text):
    template, compared = text.templates.select(has_tools=True), 0
    slack = {in_loop: rewritten(template, in_loop=in_loop) for in_loop in (False, True)}
    if slack[True] >= len(LONG):
        pytest.skip("It moves its system message with every step")
    for seed in range(SEEDS):
        agent = Agent(seed)
        asked = {"tools": agent.tools, "add_generation_prompt": False}
        requests = [m for m in agent.requests() if any(map(is_question, m))]
        for (earlier, old), (later, new) in pairwise(
            (m, shown(text, m, **asked)) for m in requests
        ):
            added = later[len(earlier) :]
            end = slack[not any(map(is_question, added))]
            # A question that follows no answer may have to be joined to what is before it.
            if any(m["role"] == "assistant" for m in added) and end < len(LONG):
                assert new.startswith(old[: len(old) - end]), (seed, len(earlier))
                compared += 1
    assert compared > SEEDS


@pytest.mark.parametrize("text", TEMPLATES, indirect=True)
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
        said = text.tokenizer.decode(made.ids)
        missing = [n for n, message in enumerate(messages) if message["content"] not in said]
        assert {f"messages[{n}]" for n in missing} == {f for f in made.losses if f[-1] == "]"}, seed
        assert all(messages[n]["role"] == "assistant" for n in missing), seed
