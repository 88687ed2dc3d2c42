import re

import pytest
from transformers import PreTrainedTokenizerFast
from transformers.utils.chat_template_utils import render_jinja_template

from constraints.tools.formats import FORMATS, GENERIC
from engines.errors import RequestError
from engines.prompts.conversation import Message
from engines.prompts.template import ChatTemplateError, Template
from tests import tiny
from tests.engines.prompts import stand_ins
from tests.engines.prompts.chatting import (
    STRICT,
    TEMPLATES,
    model_text,
    prompt,
    shown,
    templates_but,
    text_with,
)
from tests.live import user
from tests.vocabularies import write_config
from tokenizers_ext.errors import MalformedConfigError
from tokenizers_ext.tokenizer import Tokenizer

TOOLS = [{"type": "function", "function": {"name": "f"}}]
NATIVE = "{# tools, tool_calls #}"
BRIEF = "{% for m in messages %}{{ m.role }}={{ m.content }};{% endfor %}"


def said(**contents):
    """said(system="a", user="b", user2="c")"""
    return [{"role": role.rstrip("23"), "content": text} for role, text in contents.items()]


@pytest.fixture
def load(tmp_path):
    def load(template=tiny.TEMPLATE, literal=None, **config):
        tiny.save_tokenizer(tmp_path)
        write_config(tmp_path, chat_template=template, **config)
        model = model_text(Tokenizer.load(tmp_path), literal, tool_format="hermes")
        return model, lambda messages=(), **fields: shown(model, messages or user("a"), **fields)

    return load


@pytest.mark.parametrize("in_files", [False, True])
def test_the_order_of_choice(load, tmp_path, in_files):
    names = ["default", "tool_use", "rag"]
    listed = [{"name": name, "template": name + NATIVE} for name in names]
    if in_files:
        (tmp_path / "chat_template.jinja").write_text("default")
        (tmp_path / "additional_chat_templates").mkdir()
        for name in names[1:]:
            (tmp_path / "additional_chat_templates" / f"{name}.jinja").write_text(name + NATIVE)
        listed = "beaten by the file"
    _, text = load(listed)
    assert [text(), text(tools=TOOLS), text(tools=TOOLS, chat_template="rag")] == names
    model, text = load(listed, literal="{{ 'own' }}")
    assert text(tools=TOOLS, chat_template="rag") == "own"
    assert "chat_template" in prompt(model, user("a"), chat_template="rag").losses
    with pytest.raises(ChatTemplateError, match=r"Use one of: .*rag") as raised:
        text(chat_template="{{ 1 }}")
    assert raised.value.field == "chat_template"


def test_templates_get_tokens_tools_and_variables(load):
    source = "{{ eos_token }}{{ messages[0].content }}{{ mood }}"
    _, text = load(source, eos_token={"content": "<|end|>"})
    assert text(chat_template_kwargs={"mood": "glad"}) == "<|end|>aglad"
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
SKIPS_DEVELOPER = BRIEF.replace("messages", "messages if m.role != 'developer'")
ONLY_FIRST = BRIEF.replace("messages", "messages if m.role != 'system' or m == messages[0]")


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (BRIEF, "system=a;user=b;assistant=c;system=d;user=e;"),
        ("{# 'developer' #}" + BRIEF, "developer=a;user=b;assistant=c;system=d;user=e;"),
        (SKIPS_DEVELOPER, "system=a;user=b;assistant=c;system=d;user=e;"),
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
    assert load(source)[1](messages) == "developer=a;user=b;assistant=c;system=d;user=e;"


def test_tools_reach_a_template_that_lists_them_only_before_a_question(load):
    source = BRIEF.replace("{{ m.role }}", "{{ tools if m.role == 'user' }}{{ m.role }}")
    assert prompt(load(NATIVE + source)[0], said(system="a"), tools=TOOLS).losses == []


def test_a_reply_without_thoughts_reaches_a_template_that_demands_them(load):
    thoughts = "{{ m.reasoning_content + '|' if m.role == 'assistant' }}"
    _, text = load(BRIEF.replace("{{ m.content }}", thoughts + "{{ m.content }}"))
    messages = said(user="a", assistant="b", user2="c", assistant2="d", user3="e")
    messages[3]["reasoning_content"] = "hm"
    assert text(messages) == "user=a;assistant=|b;user=c;assistant=hm|d;user=e;"


@pytest.mark.parametrize(
    ("ending", "expected"), [(" <|unused|>", {2}), ("\nUser: <|start|>", set())]
)
def test_end_of_turn_is_the_control_token_right_after_a_reply(load, ending, expected):
    model, _ = load("{% for m in messages %}{{ m.content }}" + ending + "{% endfor %}")
    assert model.templates.end_of_turn_ids() == expected


def test_where_nothing_closes_a_turn_the_next_ones_opening_does(load):
    model, _ = load("{% for m in messages %}<|unused|>{{ m.role }}: {{ m.content }}{% endfor %}")
    assert model.templates.end_of_turn_ids() == {2}


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("{{ raise_exception('roles must alternate') }}", "must alternate"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{{ dict.update(messages[0], a=1) }}", "no attribute 'update'"),
        ("{{ namespace(__html__=range) }}", "cannot have"),
        ("{% set n = namespace() %}{% set n._a = 1 %}", "cannot have"),
        ("{{ messages.__class__.__mro__ }}", "unsafe"),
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


def test_what_does_not_reach_the_prompt_is_named(load):
    messages = [{"role": "user", "content": "a", "name": "Ada"}, *said(assistant="b", user="c")]
    asked = {"tools": TOOLS, "chat_template_kwargs": {"mood": 1}}
    model, _ = load(NATIVE + BRIEF.replace("messages", "messages if m.role == 'user'"))
    expected = ["messages[].name", "messages[1]", "tools", "chat_template_kwargs.mood"]
    assert prompt(model, messages, **asked).losses == expected
    model, _ = load(NATIVE + BRIEF + "{{ messages[0].name }}{{ tools | tojson }}{{ mood }}")
    assert prompt(model, messages, **asked).losses == []


@pytest.mark.parametrize(
    "source",
    [
        "  {% if true %}\n a\n  {% endif %}\nb\n",
        "{% for m in messages %}{% generation %}{% set a = 1 %}{{ m }}{% endgeneration %}{{ a }}"
        "{% break %}{% endfor %}",
        "{{ {'b': '<水>', 'a': [1]} | tojson }}",
        "{{ {'b': 1, 'a': 2} | tojson(indent=1, sort_keys=true) }}",
        "{{ ['水', 1] | tojson(ensure_ascii=true, separators=[',', ':']) }}",
        "{{ dict(a=1) }}{{ dict.fromkeys('ab') }}{{ namespace({'self': 1}, b=2).self }}",
        "{{ strftime_now('%Y') }}{{ tools }}{{ documents }}{{ add_generation_prompt }}",
    ],
)
def test_the_sandbox_renders_as_that_of_transformers(source):
    [expected], _ = render_jinja_template([user("a")], chat_template=source)
    assert Template(source, {}).render([Message("", "user", "a")], opens_reply=False) == expected


def weather(typed=""):
    city = {"type": "string", "description": f"A <city>{typed}"}
    parameters = {"type": "object", "properties": {f"city{typed}": city}}
    function = {"name": "weather", "description": f"Now{typed}", "parameters": parameters}
    call = {"name": "weather", "arguments": {f"city{typed}": f"Oslo{typed}"}}
    messages = [
        {"role": "user", "content": f"Is 1 < 2? [Yes]{typed}"},
        {"role": "assistant", "content": "<think>\nHm.\n</think>\n\nYes, 水."},
        {"role": "user", "content": f" And in Oslo?{typed}\n"},
        {"role": "assistant", "content": ""}
        | {"tool_calls": [{"type": "function", "id": "a12345678", "function": call}]},
        {"role": "tool", "content": f"[4]{typed}", "tool_call_id": "a12345678", "name": "weather"},
    ]
    return messages, [{"type": "function", "function": function}]


# transformers fails on those two: it adds no thoughts, and gives `None` for no tools.
@pytest.mark.parametrize("source", templates_but("K2-Horizon|command-r-plus-tool_use"))
def test_prompts_equal_transformers(source, tmp_path):
    model, (messages, tools) = text_with(source, tmp_path), weather()
    reference = PreTrainedTokenizerFast.from_pretrained(tmp_path)
    is_native = model.templates.select().call_format is not None
    # gpt-oss's results lose their quotes.
    last = 4 if "message.content|tojson" in source else 5
    for end, offered in [(3, tools), (last, tools)] if is_native else [(3, None)]:
        expected = reference.apply_chat_template(
            messages[:end], tools=offered, add_generation_prompt=True, return_dict=False
        )
        assert [*prompt(model, messages[:end], tools=offered).ids] == expected


@pytest.mark.parametrize("source", TEMPLATES)
def test_typed_control_tokens_stay_text(source, tmp_path):
    model = text_with(source, tmp_path)
    added = model.tokenizer.added
    typed = "".join(token.content for token in added.values())
    plain, hostile = (prompt(model, m, tools=t).ids for m, t in map(weather, ("x", typed)))
    assert [i for i in hostile if i in added] == [i for i in plain if i in added]
    assert f"[Yes]{typed}" in model.tokenizer.decode(hostile)


@pytest.mark.parametrize("source", TEMPLATES)
def test_instructions_reach_a_closed_prompt(source, tmp_path):
    messages = said(system="Be brief.", user="a", assistant="b")
    assert "Be brief." in shown(text_with(source, tmp_path), messages, add_generation_prompt=False)


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("The tag </think> ends them.", "The tag </think> ends them."),
        ("<think>Hm</think>Use </think>.", "Use </think>."),
        ("</think>Yes.", "Yes."),
    ],
)
def test_only_leading_thoughts_are_cut_from_an_old_answer(load, answer, expected):
    messages = said(user="a", assistant=answer, user2="b")
    assert f"assistant\n{expected}<|end|>" in load(STRICT)[1](messages)


def test_a_system_message_in_a_loop_joins_the_result(load):
    messages, tools = weather()
    messages[3]["reasoning_content"] = "Oslo first."
    text = load(STRICT)[1]([*messages, *said(system="Hurry.")], tools=tools)
    assert "Oslo first." in text and "tool\n[4]\n\nSystem: Hurry.<|end|>" in text


@pytest.mark.parametrize(
    ("source", "levels"),
    [
        (STRICT, "low low low medium xhigh xhigh xhigh"),
        ("Effort: {{ reasoning_effort }}{# 'max' #}" + BRIEF, "low low low medium high high high"),
        (STRICT.replace("'low', 'medium', 'xhigh'", "'none', 'xhigh'"), "none" + " xhigh" * 6),
    ],
    ids=["some", "any", "two"],
)
def test_an_effort_is_the_nearest_that_the_template_takes(load, source, levels):
    _, text = load(source)
    efforts = ["none", "minimal", "low", "medium", "high", "xhigh", "max"]
    for effort, level in zip(efforts, levels.split(), strict=True):
        assert re.match(f"Effort: {level}(<|user)", text(reasoning_effort=effort))


def test_each_switch_for_thinking_works_under_a_template_that_reads_another(load):
    off = [{"chat_template_kwargs": {name: False}} for name in ("thinking", "enable_thinking")]
    for name in ("thinking", "enable_thinking"):
        model, text = load(STRICT.replace("enable_thinking", name))
        for fields in [*off, {"reasoning_effort": "none"}]:
            assert text(**fields).endswith("<think></think>")
            assert not prompt(model, user("a"), **fields).losses
    with pytest.raises(RequestError, match="contradicts"):
        text(chat_template_kwargs={"thinking": True, "enable_thinking": False})


def test_an_effort_among_the_variables_is_one_like_any_other(load):
    _, text = load(STRICT)
    for level in ("none", "low", "high"):
        assert text(chat_template_kwargs={"reasoning_effort": level}) == text(
            reasoning_effort=level
        )
    assert text(chat_template_kwargs={"enable_thinking": "false"}).endswith("<think></think>")
    for variables in ({"reasoning_effort": "xhigh"}, {"enable_thinking": "false"}):
        with pytest.raises(RequestError, match="contradicts"):
            text(reasoning_effort="low", chat_template_kwargs=variables)


def test_an_effort_reaches_a_template_that_has_another_name_for_it(tmp_path):
    model = text_with(stand_ins.ADDRESSED, tmp_path)
    for fields, level in [
        ({}, "high"),
        ({"reasoning_effort": "minimal"}, "low"),
        ({"chat_template_kwargs": {"reasoning_effort": "medium"}}, "medium"),
        ({"chat_template_kwargs": {"reasoning_strength": "xhigh"}}, "xhigh"),
    ]:
        assert f"Strength: {level}[" in shown(model, user("a"), **fields)
        assert not prompt(model, user("a"), **fields).losses


def test_a_phrase_switches_thinking_but_a_path_that_has_it_stays_whole(tmp_path):
    model, text = text_with(stand_ins.PHRASED, tmp_path), "See a/thinking.py, b/no_think/, </think>"
    assert shown(model, user(text)).endswith(f"{text}<SPECIAL_12><SPECIAL_11>assistant\n<think>\n")
    assert shown(model, user("Hi /no_think")).endswith("<think></think>")
    assert shown(model, user("Hi"), reasoning_effort="none").endswith("<think></think>")


def test_an_answer_is_not_continued_inside_thoughts(tmp_path):
    opening = "{{ '<think>' ~ '</think>' * (not state.enable_thinking) if m.role == 'assistant' }}"
    source = stand_ins.PHRASED.replace("{{ m.content.replace", opening + "{{ m.content.replace")
    asked = {"continue_final_message": True, "reasoning_effort": "low"}
    text = shown(text_with(source, tmp_path), said(user="a", assistant="b"), **asked)
    assert text.endswith("<think></think>b")


def test_tools_that_a_template_omits_are_offered_with_its_own_tokens(tmp_path):
    model, (messages, tools) = text_with(stand_ins.NO_TOOLS, tmp_path), weather()
    made, format = prompt(model, messages, tools=tools), FORMATS["deepseek-v3.1"]
    assert (made.conversation.tools.format, made.losses) == (format, [])
    assert made.ids.count(model.tokenizer.token_to_id(format.opener)) == 2  # One is the example's.
    assert "A <city>" in model.tokenizer.decode(made.ids)


def test_a_model_without_the_tokens_of_its_templates_calls_gets_the_generic_ones(tmp_path):
    tiny.save_tokenizer(tmp_path, template=stand_ins.NO_TOOLS)
    model = model_text(Tokenizer.load(tmp_path))
    assert prompt(model, user("a"), tools=TOOLS).conversation.tools.format == GENERIC


@pytest.mark.parametrize(
    "source", [stand_ins.NO_TOOLS, stand_ins.ADDRESSED], ids=["moves", "lists"]
)
def test_a_later_system_message_neither_moves_nor_repeats_the_tools(source, tmp_path):
    messages = said(user="a", assistant="b", system="Hurry.", user2="c")
    text = shown(text_with(source, tmp_path), messages, tools=TOOLS)
    assert "Hurry.\n\nc" in text and text.count('"name": "f"') == 1


def test_a_tool_whose_name_is_a_recipients_is_left_out_or_refused(tmp_path):
    model = text_with(stand_ins.ADDRESSED, tmp_path)
    taken = {"type": "function", "function": {"name": "user"}}
    made = prompt(model, user("a"), tools=[*TOOLS, taken])
    assert ([*made.conversation.tools.offered], made.losses) == (["f"], ["tools[1]"])
    strict = {"type": "function", "function": {"name": "self", "strict": True}}
    for fields in (
        {"tools": [strict]},
        {"tools": [taken], "tool_choice": "required"},
        {"tools": [*TOOLS, taken], "tool_choice": taken},
    ):
        with pytest.raises(RequestError, match="rename that tool"):
            prompt(model, user("a"), **fields)


def test_the_space_that_began_a_reply_is_not_doubled(load):
    source = "{% for m in messages %}{{ m.role }}: {{ m.content }};{% endfor %}"
    _, text = load(source + "{{ 'assistant:' if add_generation_prompt }}")
    assert text(said(user=" a", assistant=" b", user2="c")).startswith("user:  a;assistant: b;")
