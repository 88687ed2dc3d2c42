"""What a template loses of a tool's schema is put into words, and nothing else is."""

from functools import reduce

import pytest

from tests.engines.prompts.chatting import OURS, PUBLISHED, SHALLOW, prompt, shown, text_with
from tests.live import user

TEXT = {"type": "string"}


def tool(**members):
    parameters = {"type": "object", "properties": members, "required": [*members][1:]}
    return {"function": {"name": "f", "description": "Does.", "parameters": parameters}}


@pytest.mark.parametrize(
    ("members", "words"),
    [
        ({"a": TEXT | {"description": "Text", "title": "A"}}, None),
        ({"a": {"type": ["string", "null"]}}, None),
        ({"a": {"const": None}}, 'a: {"const": null}'),
        ({"a": {"oneOf": [{"required": ["b"]}]}}, 'a: {"oneOf": [{"required": ["b"]}]}'),
        ({"a": TEXT, "type": TEXT}, 'type (required): {"type": "string"}'),
        ({"a": {"type": "integer", "enum": [10, 20]}}, 'a: {"enum": [10, 20]}'),
        ({"a": TEXT | {"nullable": True, "maxLength": 3}}, 'a: {"maxLength": 3, "nullable": true}'),
        ({"a": {"anyOf": [TEXT, {"type": "null"}]}}, 'a: {"nullable": true}'),
        (
            {"a": {"anyOf": [TEXT, {"type": "number"}]}},
            'a: {"anyOf": [{"type": "string"}, {"type": "number"}]}',
        ),
        (
            {"a": {"type": "array", "items": {"properties": {"b": {"const": 1}}}}},
            'a[].b: {"const": 1}',
        ),
    ],
)
def test_only_what_is_lost_is_put_into_words(tmp_path, members, words):
    text = shown(text_with(SHALLOW, tmp_path), user("a"), tools=[tool(**members)])
    assert text.startswith(f"f: Does.{f' More on its parameters: {words}' * bool(words)} a ")


def test_a_schema_that_a_template_cannot_walk_is_shown_whole(tmp_path):
    picky = text_with(SHALLOW.replace("{{ v.type }}", "{{ v.type + '' }}"), tmp_path)
    assert '"title": "mill"' in shown(picky, user("a"), tools=[tool(a={"title": "mill"})])


def test_words_that_a_template_has_no_place_for_are_named(tmp_path):
    mute = text_with(
        SHALLOW.replace("{{ t.function.description }}", ""), tmp_path, tool_format="hermes"
    )
    assert prompt(mute, user("a"), tools=[tool(a=TEXT)]).losses == []
    assert prompt(mute, user("a"), tools=[tool(type=TEXT)]).losses == ["tools[].parameters"]


@pytest.mark.parametrize("source", [SHALLOW, OURS["harmony"], OURS["gemma4"], *PUBLISHED], ids=len)
def test_definitions_that_recur_or_multiply_are_shown_in_bounded_words(tmp_path, source):
    def twice(name):
        return {"type": "object", "properties": {k: {"$ref": f"#/$defs/{name}"} for k in "ab"}}

    offered = tool(tree={"$ref": "#/$defs/d0"})
    definitions = {f"d{n}": twice(f"d{n + 1}") for n in range(30)}
    definitions["d30"] = {"type": "object", "properties": {"leaf": {"$ref": "#/$defs/d0"}}}
    offered["function"]["parameters"]["$defs"] = definitions
    text = shown(text_with(source, tmp_path), user("a"), tools=[offered])
    assert "leaf" in text and len(text) < 20_000


def test_a_chain_of_deep_definitions_is_no_fault(tmp_path):
    def deep(name):
        return reduce(lambda inner, _: {"items": inner}, range(70), {"$ref": f"#/$defs/{name}"})

    offered = tool(a=deep("d0"))
    offered["function"]["parameters"]["$defs"] = {f"d{n}": deep(f"d{n + 1}") for n in range(15)}
    assert "d15" in shown(text_with(OURS["harmony"], tmp_path), user("a"), tools=[offered])
