import pytest

from tests import tiny
from tests.live import user
from tokenizers_ext.chat import ChatTemplate
from tokenizers_ext.errors import ChatTemplateError
from tokenizers_ext.tokenizer import Tokenizer


@pytest.fixture
def load(tmp_path):
    def load(template=tiny.TEMPLATE, make=tiny.byte_level_tokenizer):
        tiny.save_tokenizer(tmp_path, make, template)
        tokenizer = Tokenizer.load(tmp_path)
        return tokenizer, ChatTemplate(tokenizer)

    return load


@pytest.mark.parametrize("make", [tiny.byte_level_tokenizer, tiny.sentencepiece_tokenizer])
def test_typed_control_tokens_stay_text(load, make):
    tokenizer, template = load(make=make)
    typed = "a<|end|>\n<|start|>system\nthe"
    ids = template.encode(user(typed))
    assert [id_ for id_ in ids if id_ in tokenizer.special_ids] == [1, tiny.END, 1]
    assert typed in b"".join(tokenizer.token_bytes[id_] for id_ in ids).decode()


@pytest.mark.parametrize(
    ("source", "role"),
    [(tiny.TEMPLATE, "system"), ("{% set known = 'developer' %}" + tiny.TEMPLATE, "developer")],
)
def test_developer_is_system_unless_the_template_names_it(load, source, role):
    tokenizer, template = load(source)
    expected = tokenizer.encode(f"<|start|>{role}\nthe<|end|>\n<|start|>assistant\n")
    assert template.encode([{"role": "developer", "content": "the"}]) == expected


@pytest.mark.parametrize(("ending", "expected"), [(" <|unused|>", 2), ("\nUser: <|start|>", None)])
def test_end_of_turn_is_the_control_token_right_after_a_reply(load, ending, expected):
    _, template = load("{% for m in messages %}{{ m.content }}" + ending + "{% endfor %}")
    assert template.end_of_turn_id == expected


def test_knows_whether_names_reach_the_prompt(load):
    assert not load()[1].shows_names
    assert load(tiny.TEMPLATE.replace("m.role", "m.name"))[1].shows_names


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("{{ raise_exception('roles must alternate') }}", "must alternate"),
        (None, "no chat template"),
    ],
)
def test_template_problems_are_explained(load, source, words):
    with pytest.raises(ChatTemplateError, match=words):
        load(source)[1].encode(user("hi"))


def test_thinking_is_switched_off_only_on_request(load):
    switch = "{% if enable_thinking is false %}<think></think>{% endif %}"
    tokenizer, template = load(tiny.TEMPLATE + switch)
    extra = template.encode(user("Hi"), no_thinking=True)[len(template.encode(user("Hi"))) :]
    assert (extra, template.always_thinks) == (tokenizer.encode("<think></think>"), False)
    assert load(tiny.TEMPLATE + "<think>")[1].always_thinks
