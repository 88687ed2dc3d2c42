import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import tiny
from tests.live import user
from tests.vocabularies import write_config
from tokenizers_ext.chat.prompts import Prompter
from tokenizers_ext.chat.template import Template
from tokenizers_ext.chat.truncation import drop_oldest_turns
from tokenizers_ext.chat.types import Conversation
from tokenizers_ext.errors import ChatTemplateError, MalformedConfigError
from tokenizers_ext.tokenizer import Tokenizer

TOOLS = [{"type": "function", "function": {"name": "f"}}]
BRIEF = "{% for m in messages %}{{ m.role }}={{ m.content }};{% endfor %}"


def said(**contents):
    """said(system="a", user="b", user2="c")"""
    return [{"role": role.rstrip("23"), "content": text} for role, text in contents.items()]


@pytest.fixture
def load(tmp_path):
    def load(template=tiny.TEMPLATE, literal=None, **config):
        tiny.save_tokenizer(tmp_path)
        write_config(tmp_path, chat_template=template, **config)
        tokenizer = Tokenizer.load(tmp_path)
        prompter = Prompter.load(tokenizer, literal)

        def text(messages=(), **options):
            return tokenizer.decode(prompter.encode(Conversation(messages or user("a"), **options)))

        return prompter, text

    return load


@pytest.mark.parametrize("in_files", [False, True])
def test_the_order_of_choice(load, tmp_path, in_files):
    names = ["default", "tool_use", "rag"]
    listed = [{"name": name, "template": name} for name in names]
    if in_files:
        (tmp_path / "chat_template.jinja").write_text("default")
        (tmp_path / "additional_chat_templates").mkdir()
        for name in names[1:]:
            (tmp_path / "additional_chat_templates" / f"{name}.jinja").write_text(name)
        listed = "beaten by the file"
    _, text = load(listed)
    assert [text(), text(tools=TOOLS), text(tools=TOOLS, chat_template="rag")] == names
    prompter, text = load(listed, literal="{{ 'own' }}")
    assert text(tools=TOOLS, chat_template="rag") == "own"
    assert "chat_template" in prompter.unused(Conversation(user("a"), chat_template="rag"))
    with pytest.raises(ChatTemplateError, match=r"Use one of: .*rag") as raised:
        text(chat_template="{{ 1 }}")
    assert raised.value.field == "chat_template"


def test_templates_get_tokens_tools_and_variables(load):
    source = "{{ eos_token }}{{ tools[0].function.name }}{{ mood }}"
    _, text = load(source, eos_token={"content": "<|end|>"})
    assert text(tools=TOOLS, chat_template_kwargs={"mood": "glad"}) == "<|end|>fglad"
    for key in ("messages", "tools", "eos_token", "add_generation_prompt"):
        with pytest.raises(ChatTemplateError, match=f"cannot set '{key}'"):
            text(chat_template_kwargs={key: []})


@pytest.mark.parametrize("source", ["{{ bos_token }}a", "a", "{{ bos_token * 2 }}a"])
def test_a_prompt_never_has_two_bos(load, source):
    _, text = load(source, bos_token="<|start|>", add_bos_token=True)
    assert text(add_special_tokens=True) == "<|start|>a"


@pytest.mark.parametrize(
    "source",
    [
        tiny.TEMPLATE,
        tiny.TEMPLATE.replace("m.content", "m.content[0].text + ''"),
        tiny.TEMPLATE.replace("m.content", "m.content | trim"),
    ],
)
def test_a_final_message_is_continued_or_closed(load, source):
    _, text = load(source)
    messages, start = (
        said(user="a", assistant="b<"),
        "<|start|>user\na<|end|>\n<|start|>assistant\nb<",
    )
    assert text(messages, add_generation_prompt=False, continue_final_message=True) == start
    assert text(messages, add_generation_prompt=False) == start + "<|end|>\n"


NO_SYSTEM = "{% if messages[0].role == 'system' %}{{ raise_exception('no') }}{% endif %}" + BRIEF
SKIPS_SYSTEM = BRIEF.replace("messages", "messages if m.role != 'system'")
ONLY_FIRST = BRIEF.replace("messages", "messages if m.role != 'system' or m == messages[0]")


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (BRIEF, "system=a;user=b;assistant=c;system=d;user=e;"),
        ("{# 'developer' #}" + BRIEF, "developer=a;user=b;assistant=c;system=d;user=e;"),
        (ONLY_FIRST, "system=a;user=b;assistant=c;user=d\n\ne;"),
        (NO_SYSTEM, "user=a\n\nb;assistant=c;user=d\n\ne;"),
        (SKIPS_SYSTEM, "user=a\n\nb;assistant=c;user=d\n\ne;"),
    ],
)
def test_instructions_reach_every_template(load, source, expected):
    messages = said(developer="a", user="b", assistant="c", system="d", user2="e")
    assert load(source)[1](messages) == expected


def test_a_later_developer_message_reaches_a_template_that_shows_only_the_first(load):
    source = BRIEF.replace("messages", "messages if m.role != 'developer' or m == messages[0]")
    messages = said(developer="a", user="b", assistant="c", developer2="d", user2="e")
    assert load(source)[1](messages) == "system=a;user=b;assistant=c;system=d;user=e;"


@pytest.mark.parametrize(
    ("ending", "expected"), [(" <|unused|>", {2}), ("\nUser: <|start|>", set())]
)
def test_end_of_turn_is_the_control_token_right_after_a_reply(load, ending, expected):
    prompter, _ = load("{% for m in messages %}{{ m.content }}" + ending + "{% endfor %}")
    assert prompter.end_of_turn_ids() == expected


def test_what_does_not_reach_the_prompt_is_named(load):
    messages = [{"role": "user", "content": "a", "name": "Ada"}, *said(tool="b", user="c")]
    conversation = Conversation(messages, TOOLS, chat_template_kwargs={"mood": 1})
    prompter, _ = load(BRIEF.replace("messages", "messages if m.role == 'user'"))
    assert list(prompter.unshown(conversation, lambda same: same)) == [messages[1]]
    expected = ["messages[].name", "tools", "chat_template_kwargs.mood"]
    assert list(prompter.unused(conversation)) == expected
    prompter, _ = load(BRIEF + "{{ messages[0].name }}{{ tools }}{{ mood }}")
    assert not [*prompter.unshown(conversation, lambda same: same), *prompter.unused(conversation)]


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("{{ raise_exception('roles must alternate') }}", "must alternate"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{# #}", "made nothing"),
        (None, "no chat template.*--chat-template"),
    ],
)
def test_template_problems_are_explained(load, source, words):
    with pytest.raises(ChatTemplateError, match=words):
        load(source)[1]()


def test_an_operators_broken_template_is_refused_at_once(load):
    with pytest.raises(MalformedConfigError, match="line 2"):
        load(literal="a\n{% if %}")


CALL = {"role": "assistant", "tool_calls": TOOLS}
TURN = st.sampled_from(
    [
        said(user="", assistant=""),
        said(system="", user="", assistant=""),
        [*user(""), CALL, *said(tool="", tool2="", assistant="")],
        [*user(""), CALL, *said(user="", tool="", assistant="")],
    ]
)


@given(st.lists(TURN, min_size=1, max_size=6), st.integers(0, 30))
def test_truncation_keeps_as_many_whole_turns_as_fit(turns, room):
    turns = [[m | {"content": (t, n)} for n, m in enumerate(turn)] for t, turn in enumerate(turns)]

    def since(first):
        return [
            m for t, turn in enumerate(turns) for m in turn if t >= first or m["role"] == "system"
        ]

    options = [since(first) for first in range(len(turns))]
    expected = next((kept for kept in options if len(kept) <= room), options[-1])
    assert drop_oldest_turns(options[0], lambda kept: len(kept) <= room) == expected


def test_text_that_a_template_drops_as_thoughts_is_named():
    template = Template(tiny.TEMPLATE.replace("m.content", "m.content.split('</think>')[-1]"), {})
    said = ["The tag </think> ends them.", "<think>Hm</think>Yes.", "Yes."]
    asked = Conversation([{"role": "assistant", "content": text} for text in said])
    assert [*template.unshown_messages(asked, lambda same: same)] == [0]


def test_a_template_renders_without_the_slow_import_of_transformers():
    program = f"""
import sys
from tokenizers_ext.chat.template import Conversation, Template
print(Template({BRIEF!r}, {{}}).render(Conversation({user("a")})), "transformers" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "user=a; False\n"
