"""A decision's prompts, under every template."""

import pytest

from engines.cache.slots import shared_length
from engines.prompts.questions import Option, Question, conversation_of, pose
from tests.engines.prompts.chatting import TEMPLATES, text_with

OPTIONS = [Option("mill"), Option('mill "race"', "Fast water"), Option("<|end|>水"), Option(True)]


@pytest.mark.parametrize("source", TEMPLATES)
def test_the_answer_is_begun_outside_any_thoughts_and_after_the_shared_evidence(source, tmp_path):
    text, question = text_with(source, tmp_path), Question("q", "choice", ["Which?"], OPTIONS)
    given = conversation_of(["It turns."], "input")
    first, second = (pose(given, question, listing, text) for listing in question.listings())
    shown = text.tokenizer.decode(first.prompt.ids)
    assert not first.prompt.losses
    assert shown.rfind("<think>") <= shown.rfind("</think>")
    assert "It turns." in text.tokenizer.decode(
        first.prompt.ids[: shared_length(first.prompt.ids, second.prompt.ids)]
    )
    for tokens, index in first.answers.items():
        assert not text.tokenizer.special_ids & set(tokens)
        whole = text.tokenizer.decode(first.prompt.ids + tokens)
        assert whole.lower().endswith(f"answer: {OPTIONS[index].spelled}")
