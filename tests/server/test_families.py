"""Each family thinks, calls and answers in its own format, under its real template or ours."""

import json
import re

import pytest

from engines.prompts import builtin
from tests import scripted, tiny
from tests.engines.prompts import chatting
from tests.in_process import serving
from tests.live import user
from tests.server.test_agents import WEATHER, named, post, prompt_of, result
from tests.vocabularies import PUBLIC_DATA, write_config
from tokenizers_ext.tokenizer import Tokenizer

CONTROL = re.compile(r'<\|[\w"]+\|?>|<\w+\|>|\[/?[A-Z_]{4,}\]')
ORDINARY = re.compile(r"</?(?:think|tool_call|tool_response|arg_key|arg_value)>")
OSLO = '{"city": "Oslo"}'
PYTHON = '<|tool_call_start|>[weather(city="Oslo")]<|tool_call_end|>'
TO_ASSISTANT = "<|end|><|start|>assistant"
# Its end token; how a prompt ends, its thoughts and its call; the same for the answer to a result.
FAMILIES = {
    "openai-gpt-oss-120b": (
        "<|return|>",
        "<|start|>assistant",
        f"<|channel|>analysis<|message|>Hm.{TO_ASSISTANT}",
        f" to=functions.weather<|channel|>commentary json<|message|>{OSLO}",
        ("<|start|>assistant", "<|channel|>final<|message|>Wet."),
    ),
    "google-gemma-4-31B-it": (
        "<turn|>",
        "<|turn>model\n",
        "<|channel>thought\nHm.\n<channel|>",
        '<|tool_call>call:weather{city:<|"|>Oslo<|"|>}<tool_call|>',
        ("<tool_response|>", "Wet."),
    ),
    "mistralai-Ministral-3-14B-Reasoning-2512": (
        "</s>",
        "[/INST]",
        "[THINK]Hm.[/THINK]",
        f"[TOOL_CALLS]weather[ARGS]{OSLO}",
        ("[/TOOL_RESULTS]", "Wet."),
    ),
    "GLM-4.7-Flash": (
        "<|user|>",
        "<think>",
        "Hm.</think>",
        "<tool_call>weather<arg_key>city</arg_key><arg_value>Oslo</arg_value></tool_call>",
        ("<think>", "</think>Wet."),
    ),
    "Qwen3.5-4B": (
        "<|im_end|>",
        "<think>\n",
        "Hm.\n</think>\n\n",
        "<tool_call>\n<function=weather>\n<parameter=city>\nOslo\n</parameter>\n</function>\n"
        "</tool_call>",
        ("<think>\n", "</think>Wet."),
    ),
    "ibm-granite-granite-4.0": (
        "<|end_of_text|>",
        "assistant<|end_of_role|>",
        "",
        f'<tool_call>\n{{"name": "weather", "arguments": {OSLO}}}\n</tool_call>',
        ("assistant<|end_of_role|>", "Wet."),
    ),
    "LFM2-8B-A1B": ("<|im_end|>", "assistant\n", "", PYTHON, ("assistant\n", "Wet.")),
    "LFM2.5-Instruct": ("<|im_end|>", "assistant\n", "", PYTHON, ("assistant\n", "Wet.")),
}
MISTRAL = FAMILIES["mistralai-Ministral-3-14B-Reasoning-2512"]
BUILT_IN = {
    "harmony": (builtin.harmony(), FAMILIES["openai-gpt-oss-120b"]),
    "gemma4": (
        builtin.gemma4(is_large=False),
        (*FAMILIES["google-gemma-4-31B-it"][:4], ("thought\n", "<channel|>Wet.")),
    ),
    "mistral v13": (builtin.mistral("v13", lambda _: True), MISTRAL),
    "mistral v11": (
        builtin.mistral("v11", lambda _: False),
        (*MISTRAL[:2], "", f"[TOOL_CALLS]weather[CALL_ID]aaaaaaaaa[ARGS]{OSLO}", MISTRAL[4]),
    ),
}


@pytest.fixture(params=[*BUILT_IN, *(pytest.param(n, marks=pytest.mark.public) for n in FAMILIES)])
def family(request, tmp_path, cache_dir, monkeypatch):
    source, (end, start, thoughts, call, answer) = BUILT_IN.get(request.param) or (
        (PUBLIC_DATA / f"chat-templates/{request.param}.jinja").read_text(),
        FAMILIES[request.param],
    )
    tiny.save_scripted(tmp_path, {"Weather?": (start, thoughts + call), "Sleet": answer})
    tiny.edit_json(tmp_path / "generation_config.json", eos_token_id=None)
    tiny.edit_json(tmp_path / "config.json", eos_token_id=None)
    backend = tiny.byte_level_tokenizer()
    backend.add_special_tokens([end, *CONTROL.findall(source + call)])
    backend.add_tokens(ORDINARY.findall(source))
    backend.save(str(tmp_path / "tokenizer.json"))
    write_config(tmp_path, chat_template=source, bos_token="<|unused|>", eos_token=end)
    monkeypatch.setattr("engines.registry.residents.open_model", scripted.open_model)
    with serving(
        config=json.dumps({"models": {"m": str(tmp_path)}}), cache_dir=cache_dir
    ) as server:
        server.model = "m"
        yield server, thoughts, call, backend


def test_a_system_prompt_and_a_question_each_end_at_a_known_token(family, tmp_path):
    text = chatting.model_text(tokenizer := Tokenizer.load(tmp_path))
    ids = chatting.prompt(text, [{"role": "system", "content": "§"}, *user("¶")]).ids
    ends = text.templates.turn_boundary_ids()
    before = [tokenizer.decode(ids[:at]).rstrip()[-1] for at, id_ in enumerate(ids) if id_ in ends]
    assert before[-2:] == ["§", "¶"]


def test_text_beside_a_call_stands_before_it(family):
    server, *_ = family
    call = {"id": "a" * 9, "type": "function", "function": {"name": "weather", "arguments": OSLO}}
    reply = {"role": "assistant", "content": "Looking.", "tool_calls": [call]}
    prompt = prompt_of(server, [*user("Weather?"), reply, result("Sleet", call["id"])])
    assert prompt.index("Looking.") < prompt.index("Sleet")


def test_arguments_behind_a_reference_reach_the_model(family):
    def asked(member):
        definitions = {"place": {"type": "object", "properties": {"parish": {"type": "string"}}}}
        schema = {"type": "object", "properties": {"at": member}, "$defs": definitions}
        tool = {"type": "function", "function": {"name": "weather", "parameters": schema}}
        body = {"messages": user("Weather?"), "tools": [tool]}
        tokens = post(server, "/tokenize", **body).json()["tokens"]
        return "parish" in backend.decode(tokens), named(post(server, **body, max_tokens=1))

    server, _, _, backend = family
    place = {"$ref": "#/$defs/place"}
    assert asked(place) == asked({"anyOf": [place, {"type": "null"}]}) == (True, [""])
    assert asked({"anyOf": [place, {"type": "integer"}]}) == (True, [""])


def test_a_turn_with_a_call_is_read_and_replayed_as_it_was_written(family):
    server, thoughts, call, backend = family
    asked = {"tools": [WEATHER], "max_tokens": 300, "reasoning_effort": "low" if thoughts else None}
    [choice] = post(server, messages=user("Weather?"), **asked).json()["choices"]
    message = choice["message"]
    [made] = message["tool_calls"]
    assert (made["function"], choice["finish_reason"]) == (
        {"name": "weather", "arguments": OSLO},
        "tool_calls",
    )
    assert (message["content"], message.get("reasoning_content", "")) == (
        None,
        "Hm." * bool(thoughts),
    )

    history = [*user("Weather?"), message, result("Sleet", made["id"])]
    answered = post(server, messages=history, **asked)
    assert (answered.json()["choices"][0]["message"]["content"], named(answered)) == ("Wet.", [""])
    assert thoughts + call in re.sub(r"(?<=ID])\w{9}", "a" * 9, prompt_of(server, history))
    replayed = post(server, "/tokenize", messages=history).json()["tokens"]
    assert {backend.token_to_id(marker) for marker in CONTROL.findall(call)} <= {*replayed}
