"""Chat requests, as the prompts that a template makes of them."""

import re

import pytest

from engines.options import ModelSpec
from engines.prompts import builtin
from engines.prompts.prompt import prompt_for
from engines.prompts.text import ChatTemplates, ModelText
from server.apis.openai.chat.request import ChatRequest
from tests import tiny
from tests.engines.prompts import stand_ins
from tests.vocabularies import PUBLIC_DATA, write_config
from tokenizers_ext.tokenizer import Tokenizer

SPECIAL = re.compile(
    r"<[|｜][^<>'\"]+>|<\|\"\|>|<\w+\|>|<\w+_of_turn>|<SPECIAL_\d+>|\[/?[A-Z_]{4,}\]"  # noqa: RUF001
)
ORDINARY = re.compile(r"</?(?:think|tool_call|tool_response)>")

# Has Qwen's habits: one system message, a question that must be there, thoughts only after the
# last question, and effort levels of its own.
STRICT = """\
{% if reasoning_effort | default('xhigh') not in ['low', 'medium', 'xhigh'] %}\
{{ raise_exception('No such effort') }}{% endif %}\
{% set state = namespace(question=-1) %}\
{% for m in messages %}{% if m.role == 'user' %}{% set state.question = loop.index0 %}{% endif %}\
{% if m.role == 'system' and not loop.first %}{{ raise_exception('Too late') }}{% endif %}\
{% endfor %}{% if state.question < 0 %}{{ raise_exception('No question') }}{% endif %}\
{{ 'Effort: ' ~ reasoning_effort if reasoning_effort }}{{ tools | tojson if tools }}\
{% for m in messages %}<|start|>{{ m.role ~ '\\n' }}\
{{ '<think>' ~ m.reasoning_content ~ '</think>' if m.reasoning_content and \
loop.index0 > state.question }}{{ m.content.split('</think>')[-1] }}\
{% for c in m.tool_calls %}<tool_call>{{ c.function | tojson }}</tool_call>{% endfor %}\
<|end|>{{ '\\n' }}{% endfor %}{{ '<|start|>assistant\\n' if add_generation_prompt }}\
{{ '<think></think>' if enable_thinking is false }}"""
# Spells out only the names, types and texts of the outer arguments.
SHALLOW = STRICT.replace(
    "{{ tools | tojson if tools }}",
    "{% for t in tools or [] %}{{ t.function.name }}: {{ t.function.description }}"
    "{% for k, v in t.function.parameters.get('properties', {}).items() if k != 'type' %}"
    " {{ k }} {{ v.type }} {{ v.description }}{% endfor %};{% endfor %}",
)
OURS = {
    "plain": tiny.TEMPLATE,
    "strict": STRICT,
    "shallow": SHALLOW,
    "gemma": builtin.gemma(),
    "gemma4": builtin.gemma4(is_large=False),
    "harmony": builtin.harmony(),
    "mistral v3": builtin.mistral("v3", lambda _: False),
    "mistral v13": builtin.mistral("v13", lambda _: True),
}
# Those for speech and translation make no chat, and the others need llama.cpp's own variables.
_UNFIT = re.compile(r"-tts\.|translategemma|firefunction|llama-cpp-deepseek")
PUBLISHED = [
    pytest.param(path.read_text(), id=str(path.relative_to(PUBLIC_DATA)), marks=pytest.mark.public)
    for pattern in ("chat-templates/*", "published/*/chat_template.jinja")
    for path in sorted(PUBLIC_DATA.glob(pattern))
    if not _UNFIT.search(path.name)
]
TEMPLATES = [
    *(pytest.param(source, id=name) for name, source in OURS.items()),
    *(pytest.param(source, id=n, marks=pytest.mark.slow) for n, source in stand_ins.ALL.items()),
    *PUBLISHED,
]


def templates_but(pattern):
    return [own for own in TEMPLATES if not re.search(pattern, own.id)]


def published(name):
    return (PUBLIC_DATA / f"chat-templates/{name}.jinja").read_text()


def save_vocabulary(folder, source):
    """A small one, with the template's control tokens."""
    backend = tiny.byte_level_tokenizer()
    backend.add_special_tokens(SPECIAL.findall(source))
    if "List of tools" in source:
        backend.add_special_tokens(["<|tool_call_start|>", "<|tool_call_end|>"])
    backend.add_tokens(ORDINARY.findall(source))
    backend.save(str(folder / "tokenizer.json"))
    write_config(folder, chat_template=source, bos_token="<|unused|>", eos_token="<|end|>")


def model_text(tokenizer, literal=None, context=2**20, **settings):
    spec = ModelSpec("m", tokenizer.folder, tokenizer.folder, chat_template=literal, **settings)
    return ModelText(spec, tokenizer, ChatTemplates.load(tokenizer, literal), context)


def text_with(source, folder, context=2**20, **settings):
    save_vocabulary(folder, source)
    return model_text(Tokenizer.load(folder), context=context, **settings)


def prompt(text, messages, **fields):
    return prompt_for(ChatRequest.checked({"messages": messages, **fields}).conversation(), text)


def shown(text, messages, **fields):
    return text.tokenizer.decode(prompt(text, messages, **fields).ids)
