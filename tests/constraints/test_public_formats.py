"""Calls and histories, on what real templates render."""

import json

import pytest

from constraints.specs import Tool, Tools
from tests import tiny
from tests.constraints.test_json_schema import DIGIT, array, record
from tests.engines.prompts.chatting import (
    published,
    shown,
    text_with,
)
from tests.forms import Bench, folded
from tests.live import user

pytestmark = pytest.mark.public

FLAG = {"type": ["boolean", "null"]}
SCHEMA = record(n=DIGIT, on=FLAG, off=FLAG, text={"type": "string"}, all=array(record(b=FLAG)))
ARGUMENTS = {"text": 'a "水"\nb', "off": None, "all": [{"b": False}], "on": True, "n": 2}
TOOLS = [{"type": "function", "function": {"name": "f", "description": "", "parameters": SCHEMA}}]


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
        ("mistralai-Mistral-Nemo-Instruct-2407", "[/INST]", "<|end|>"),
    ],
)
def test_a_call_is_read_as_its_template_writes_it(name, start, end, tmp_path):
    model = text_with(published(name), tmp_path)
    family, bench = model.templates.select().call_format, Bench(tiny.byte_level_tokenizer())
    messages = [*user("Go."), calling("a12345678")]
    written = shown(model, messages, tools=TOOLS, add_generation_prompt=False)
    written = written.rpartition(start)[2].partition(end)[0]
    form = bench.compiler.compile(None, Tools(family, [Tool("f", SCHEMA)]))
    content, _, [(called, arguments)], reason = folded(bench.replay(form, written))
    assert (content, called, json.loads(arguments), reason) == ("", "f", ARGUMENTS, "tool_calls")
