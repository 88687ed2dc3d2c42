"""A schema in a wrapper is used, and one that would not hold is pointed out."""

import json

from playwright.sync_api import expect

from tests.clients.page.using import ask, expect_turns, hold_replies, pick, press, say

SCHEMA = {"const": 4}
NAMED = {"name": "four", "strict": True, "schema": SCHEMA}


def give_schema(page, schema):
    pick(page, "other")  # It does not reason.
    page.get_by_label("Reply format").select_option("JSON")
    page.get_by_label("JSON schema").fill(json.dumps(schema))


def test_a_schema_is_taken_out_of_its_wrapper(page, received):
    for wrapper in (
        NAMED,
        {"type": "json_schema", **NAMED},
        {"response_format": {"type": "json_schema", "json_schema": NAMED}},
        {"type": "function", "function": {"name": "f", "description": "", "parameters": SCHEMA}},
    ):
        give_schema(page, wrapper)
        expect(page.locator("#schema-note")).to_have_text("The schema inside this wrapper is used.")
        expect(ask(page, "One?").locator("code")).to_have_text("4")
        assert received()["response_format"]["json_schema"]["schema"] == SCHEMA


def test_a_misspelt_keyword_is_named_before_anything_is_sent(page):
    note = page.locator("#schema-note")
    for wrong, right in [("min_length", "minLength"), ("requierd", "required"), ("tpye", "type")]:
        give_schema(page, {"anyOf": [{wrong: 1}]})
        expect(note).to_contain_text(f"“{wrong}” in anyOf.0 is no keyword. Did you mean “{right}”?")
    give_schema(page, {"properties": {"age": {"maximun": 3}}})
    say(page, "One?")
    expect(page.get_by_role("alert")).to_contain_text("“maximun” in properties.age")
    expect_turns(page)
    # Names of one's own and values are no keywords.
    give_schema(page, {"properties": {"tpye": {"const": {"maximun": 1}}, "schema": {"$id": "a"}}})
    expect(page.get_by_role("alert")).to_have_count(0)
    expect(note).to_be_hidden()


def test_a_reply_warns_of_what_the_server_did_not_enforce(page):
    give_schema(page, SCHEMA | {"größe": 1, "format": "colour"})
    expect(ask(page, "One?").get_by_role("alert")).to_contain_text("not held to “größe”, “format”")


def test_a_reply_that_was_slow_to_begin_warns_too(page):
    emit = hold_replies(page)
    say(page, "One?")
    emit(line=": x-tokenmill-ignored-fields: response_format.unit")
    emit("4")
    expect(page.get_by_role("alert")).to_contain_text("not held to “unit”")
    press(page, "Stop")
