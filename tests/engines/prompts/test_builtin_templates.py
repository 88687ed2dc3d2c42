"""Our templates, against the makers' own libraries and templates."""

import base64
import json
import re

import pytest
from mistral_common.protocol.instruct.request import ChatCompletionRequest
from mistral_common.tokens.tokenizers.mistral import MistralTokenizer
from mistral_common.tokens.tokenizers.tekken import Tekkenizer

from constraints.tools.formats import FORMATS
from engines.prompts import builtin
from engines.prompts.text import ChatTemplates
from tests import tiny
from tests.engines.prompts.chatting import model_text, published, shown, text_with
from tests.live import user
from tests.vocabularies import write_config
from tokenizers_ext.tokenizer import Tokenizer

MEMBERS = {
    "city": {"type": "string", "description": "Its name"},
    "days": {"type": "array", "items": {"type": "integer"}},
    "unit": {"type": "string", "enum": ["C", "F"]},
}
PARAMETERS = {"type": "object", "properties": MEMBERS, "required": ["city"]}
FUNCTION = {"name": "weather", "description": "A forecast", "parameters": PARAMETERS}
TOOLS = [{"type": "function", "function": FUNCTION}]
ARGUMENTS = {"city": "水", "days": [1, 2]}
CALL = {
    "id": "a12345678",
    "type": "function",
    "function": {"name": "weather", "arguments": ARGUMENTS},
}
CHAT = [
    {"role": "system", "content": "Be brief."},
    *user("Hi"),
    {"role": "assistant", "content": "Hello."},
    *user("Weather?"),
    {"role": "assistant", "content": "", "tool_calls": [CALL]},
    {"role": "tool", "content": "Sleet", "tool_call_id": CALL["id"], "name": "weather"},
    {"role": "assistant", "content": "Wet."},
    *user("Thanks"),
]
ENDS = (2, 4, 6, 8)


def save_tekken(folder, version):
    special = [str(token["token_str"].value) for token in Tekkenizer.DEPRECATED_SPECIAL_TOKENS]
    special += ["[ARGS]", "[CALL_ID]"] * (int(version[1:]) >= 11)
    vocab = [
        {"rank": n, "token_bytes": base64.b64encode(bytes([n])).decode(), "token_str": None}
        for n in range(256)
    ]
    config = {"pattern": r"\S+|\s+", "version": version, "num_vocab_tokens": 256}
    config |= {"default_vocab_size": 286, "default_num_special_tokens": 30}
    listed = [{"rank": n, "token_str": t, "is_control": True} for n, t in enumerate(special)]
    content = {"config": config, "vocab": vocab, "special_tokens": listed}
    (folder / "tekken.json").write_text(json.dumps(content))
    return Tokenizer.load(folder)


@pytest.mark.parametrize(
    ("version", "form"),
    [("v3", "mistral"), ("v7", "mistral"), ("v11", "mistral-ids"), ("v13", "mistral-args")],
)
def test_a_tekken_file_alone_chats_as_mistrals_library_does(tmp_path, version, form):
    text = model_text(tokenizer := save_tekken(tmp_path, version))
    templates = text.templates
    theirs = MistralTokenizer.from_file(str(tmp_path / "tekken.json"))
    for end in ENDS:
        # Where the oldest format has its system message, that depends on the last turn.
        messages = CHAT[version == "v3" : end]
        request = ChatCompletionRequest(messages=messages, tools=TOOLS)
        expected = tokenizer.decode(theirs.encode_chat_completion(request).tokens)
        assert shown(text, messages, tools=TOOLS) == expected
    assert templates.select().call_format == FORMATS[form]
    assert templates.end_of_turn_ids() == {tokenizer.eos_id}


def test_a_tekken_version_that_we_do_not_know_gets_no_template(tmp_path):
    assert not ChatTemplates.load(save_tekken(tmp_path, "v99")).can_chat


def test_a_processors_template_serves_a_model_that_takes_no_images_and_tools_get_ours(tmp_path):
    backend = tiny.byte_level_tokenizer()
    backend.add_special_tokens(["</s>", "[INST]", "[/INST]", "[SYSTEM_PROMPT]", "[TOOL_CALLS]"])
    backend.save(str(tmp_path / "tokenizer.json"))
    write_config(tmp_path, eos_token="</s>")
    own = "[SYSTEM_PROMPT]Its own{% for m in messages %}[INST]{{ m.content }}[/INST]{% endfor %}"
    (tmp_path / "chat_template.json").write_text(json.dumps({"chat_template": own}))
    templates = ChatTemplates.load(Tokenizer.load(tmp_path))
    assert templates.select().source == own
    assert templates.select(has_tools=True).call_format == FORMATS["mistral"]


def test_an_end_marker_that_is_added_but_not_special_still_ends_a_turn(tmp_path):
    backend = tiny.byte_level_tokenizer()
    backend.add_tokens(["<|im_end|>"])
    backend.save(str(tmp_path / "tokenizer.json"))
    write_config(tmp_path, chat_template=tiny.TEMPLATE.replace("<|end", "<|im_end"))
    ends = ChatTemplates.load(Tokenizer.load(tmp_path)).end_of_turn_ids()
    assert ends == {backend.token_to_id("<|im_end|>")}


@pytest.mark.public
@pytest.mark.parametrize("variables", [{}, {"enable_thinking": True, "reasoning_effort": "low"}])
@pytest.mark.parametrize(
    ("name", "ours"),
    [
        ("gemma-4-31B-later", builtin.gemma4(is_large=True)),
        ("openai-gpt-oss-120b", builtin.harmony()),
        ("google-gemma-2-2b-it", builtin.gemma()),
    ],
    ids=["gemma4", "harmony", "gemma"],
)
def test_ours_write_what_the_published_ones_do(name, ours, variables, tmp_path):
    theirs = published(name)
    models = [text_with(source, tmp_path) for source in (ours, theirs)]
    chat = [m | {"reasoning_content": "Hm."} if m["role"] == "assistant" else m for m in CHAT]
    for end in ENDS if "tools" in theirs else ENDS[:2]:
        for tools in ([], TOOLS):
            asked = {"tools": tools, "chat_template_kwargs": variables}
            own, expected = (shown(model, chat[:end], **asked) for model in models)
            assert own == expected


OURS = {
    "gemma4": builtin.gemma4(is_large=False),
    "harmony": builtin.harmony(),
    "mistral": builtin.mistral("v11", lambda _: False),
}


@pytest.mark.parametrize(
    ("name", "pair"),
    [
        ("gemma4", r"response:NAME{value:<\|.\|>RESULT"),
        ("harmony", r"functions\.NAME to=assistant<\|channel\|>commentary<\|message\|>RESULT"),
        ("mistral", r"NAME\[CALL_ID](\w{9}).*\1\[TOOL_CONTENT]RESULT"),
    ],
)
def test_results_with_no_ids_stay_with_their_calls(name, pair, tmp_path):
    calls = [{"function": {"name": own, "arguments": {}}} for own in ("weather", "time")]
    results = [{"role": "tool", "content": own} for own in ("Sleet", "Noon")]
    reply = {"role": "assistant", "content": "", "tool_calls": calls}
    text = shown(text_with(OURS[name], tmp_path), [*user("Hi"), reply, *results], tools=TOOLS)
    found = [
        bool(re.search(pair.replace("NAME", called).replace("RESULT", result), text))
        for called in ("weather", "time")
        for result in ("Sleet", "Noon")
    ]
    assert found == [True, False, False, True]


@pytest.mark.parametrize("name", OURS)
def test_a_maps_values_are_shown_also_with_no_question(name, tmp_path):
    schema = {"type": "object", "properties": {"by": {"type": "object"}}}
    schema["properties"]["by"]["additionalProperties"] = PARAMETERS
    tool = {"type": "function", "function": {"name": "f", "parameters": schema}}
    assert "Its name" in shown(text_with(OURS[name], tmp_path), CHAT[:1], tools=[tool])
