"""Real models' templates, on a small vocabulary with each one's control tokens."""

import re

import pytest
from transformers import PreTrainedTokenizerFast

from tests import tiny
from tests.vocabularies import PUBLIC_DATA, write_config
from tokenizers_ext.chat.prompts import Prompter
from tokenizers_ext.chat.types import Conversation
from tokenizers_ext.tokenizer import Tokenizer

pytestmark = pytest.mark.public

SPECIAL = re.compile(r"<[|｜][^<>'\"]+>|<\w+_of_turn>|\[/?[A-Z_]{4,}\]")  # noqa: RUF001
ORDINARY = re.compile(r"</?(?:think|tool_call|tool_response)>")


def conversation(text="", *, tools):
    messages = [
        {"role": "user", "content": f"Is 1 < 2? [Yes]{text}"},
        {"role": "assistant", "content": "<think>\nHm.\n</think>\n\nYes, 水."},
        {"role": "user", "content": f" And in Oslo?{text}\n"},
    ]
    if not tools:
        return Conversation(messages)
    city = {"type": "string", "description": f"A <city>{text}"}
    parameters = {
        "type": "object",
        "properties": {f"city{text}": city},
        "required": [f"city{text}"],
    }
    function = {"name": f"weather{text}", "description": f"Now{text}", "parameters": parameters}
    call = {"name": f"weather{text}", "arguments": {f"city{text}": f"Oslo{text}"}}
    calls = [{"id": "a12345678", "type": "function", "function": call}]
    messages.append({"role": "assistant", "content": "", "tool_calls": calls})
    if tools == "with a result":
        messages.append({"role": "tool", "content": f"[4]{text}", "tool_call_id": "a12345678"})
    return Conversation(messages, [{"type": "function", "function": function}])


@pytest.fixture(params=sorted(PUBLIC_DATA.glob("chat-templates/*")), ids=lambda path: path.stem)
def family(request, tmp_path):
    source = request.param.read_text()
    backend = tiny.byte_level_tokenizer()
    backend.add_special_tokens(SPECIAL.findall(source))
    backend.add_tokens(ORDINARY.findall(source))
    backend.save(str(tmp_path / "tokenizer.json"))
    write_config(tmp_path, chat_template=source, bos_token="<|start|>", eos_token="<|end|>")
    tokenizer = Tokenizer.load(tmp_path)
    # Gemma's knows no tools, and takes no role but two.
    tools = "with a result" if "gemma" not in request.param.name else "without"
    return tokenizer, Prompter.load(tokenizer), tools


def used_with(prompter, tools):
    """Hermes's template is for tool use only."""
    only_tools = "for tool in tools" in (
        source := prompter.template_for(conversation(tools=None)).source
    )
    return [tools] if only_tools and "if tools" not in source else [None, tools]


def test_prompts_equal_transformers(family):
    tokenizer, prompter, tools = family
    reference = PreTrainedTokenizerFast.from_pretrained(tokenizer.folder)
    for asked in (conversation(tools=kind) for kind in used_with(prompter, tools)):
        expected = reference.apply_chat_template(
            asked.messages, tools=asked.tools or None, add_generation_prompt=True, return_dict=False
        )
        assert prompter.encode(asked) == expected


def test_instructions_reach_the_prompt(family):
    tokenizer, prompter, tools = family
    plain = conversation(tools=None)
    first, later = ({"role": "developer", "content": text} for text in ("Be brief.", "Be kind."))
    messages = [first, *plain.messages[:2], later, *plain.messages[2:]]
    text = tokenizer.decode(
        prompter.encode(Conversation(messages, conversation(tools=tools).tools))
    )
    assert (text.count("Be brief."), text.count("Be kind.")) == (1, 1)


def test_instructions_reach_a_continued_prompt(family):
    tokenizer, prompter, tools = family
    messages = [{"role": "system", "content": "Be brief."}, *conversation(tools=None).messages[:2]]
    asked = Conversation(messages, conversation(tools=tools).tools, add_generation_prompt=False)
    assert "Be brief." in tokenizer.decode(prompter.encode(asked))


def test_typed_control_tokens_stay_text(family):
    tokenizer, prompter, tools = family
    typed = "".join(token.content for token in tokenizer.added.values())
    plain, hostile = (prompter.encode(conversation(text, tools=tools)) for text in ("x", typed))
    assert [i for i in hostile if i in tokenizer.added] == [
        i for i in plain if i in tokenizer.added
    ]
    assert f"[Yes]{typed}" in tokenizer.decode(hostile)
