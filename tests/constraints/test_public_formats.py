"""Calls and histories, on what real templates render."""

import json
import random
from functools import partial

import pytest

from constraints.specs import Tool, Tools
from constraints.tools.formats import GENERIC
from constraints.tools.prompt import adapted, own_format
from tests import tiny
from tests.constraints.test_json_schema import DIGIT, array, record
from tests.forms import Bench, folded
from tests.live import user
from tests.vocabularies import PUBLIC_DATA, write_config
from tokenizers_ext.chat.prompts import Prompter
from tokenizers_ext.chat.template import Template
from tokenizers_ext.chat.types import Conversation
from tokenizers_ext.tokenizer import Tokenizer

pytestmark = pytest.mark.public

FLAG = {"type": ["boolean", "null"]}
SCHEMA = record(n=DIGIT, on=FLAG, off=FLAG, text={"type": "string"}, all=array(record(b=FLAG)))
ARGUMENTS = {"text": 'a "水"\nb', "off": None, "all": [{"b": False}], "on": True, "n": 2}
TOOLS = [{"type": "function", "function": {"name": "f", "description": "", "parameters": SCHEMA}}]


def source_of(name):
    return (PUBLIC_DATA / f"chat-templates/{name}.jinja").read_text()


def calling(*ids):
    function = {"name": "f", "arguments": ARGUMENTS}
    calls = [{"id": id_, "type": "function", "function": function} for id_ in ids]
    return {"role": "assistant", "content": "", "tool_calls": calls}


@pytest.mark.parametrize(
    ("name", "start", "end"),
    [
        ("Qwen-Qwen2.5-7B-Instruct", "assistant\n", "<|im_end|>"),
        ("Qwen-Qwen3-0.6B", "</think>\n\n", "<|im_end|>"),
        ("NousResearch-Hermes-3-Llama-3.1-8B-tool_use", "assistant\n", "<|im_end|>"),
        ("ibm-granite-granite-4.0", "assistant<|end_of_role|>", "<|end_of_text|>"),
        ("Qwen3-Coder", "assistant\n", "<|im_end|>"),
        ("Qwen3.5-4B", "</think>\n\n", "<|im_end|>"),
        ("meta-llama-Llama-3.2-3B-Instruct", "<|end_header_id|>\n\n", "<|eot_id|>"),
        ("mistralai-Mistral-Nemo-Instruct-2407", "[/INST]", "</s>"),
    ],
)
def test_a_call_is_read_as_its_template_writes_it(name, start, end):
    template = Template(source_of(name), {"bos_token": "<s>", "eos_token": "</s>"})
    family, bench = own_format(template), Bench(tiny.byte_level_tokenizer())
    asked = Conversation([*user("Go."), calling("a12345678")], TOOLS, add_generation_prompt=False)
    written = template.render(adapted(asked, template, family, offer=True))
    written = written.rpartition(start)[2].partition(end)[0]
    form = bench.compiler.compile(None, Tools(family, [Tool("f", SCHEMA)]))
    content, _, [(called, arguments)], reason = folded(bench.replay(form, written))
    assert (content, called, json.loads(arguments), reason) == ("", "f", ARGUMENTS, "tool_calls")


@pytest.mark.parametrize("path", sorted(PUBLIC_DATA.glob("chat-templates/*")), ids=lambda p: p.stem)
def test_turns_in_any_order_make_a_prompt(path, tmp_path):
    tiny.byte_level_tokenizer().save(str(tmp_path / "tokenizer.json"))
    write_config(
        tmp_path, chat_template=path.read_text(), bos_token="<|start|>", eos_token="<|end|>"
    )
    tokenizer = Tokenizer.load(tmp_path)
    prompter = Prompter.load(tokenizer)
    for seed in range(60):
        rng, messages = random.Random(seed), []
        for n in range(rng.randint(1, 6)):
            said = {
                "role": rng.choice(["user", "assistant", "tool", "developer"]),
                "content": f"word{n}",
            }
            said |= {"tool_call_id": rng.choice("ab")} if said["role"] == "tool" else {}
            others = [calling("a"), calling("a", "b"), {"role": "assistant", "content": ""}]
            messages.append(rng.choice([said] * 4 + others))
        asked = Conversation([*messages, *user("Last")], TOOLS)
        template = prompter.template_for(asked)
        adapt = partial(
            adapted, template=template, form=own_format(template) or GENERIC, offer=True
        )
        text = tokenizer.decode(prompter.encode(adapt(asked)))
        lost = [n for n, message in enumerate(messages) if message["content"] not in text]
        assert lost == [*template.unshown_messages(asked, adapt)], seed
        assert all(messages[n]["role"] == "assistant" for n in lost), seed
