import itertools
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import jsonschema_rs
import psutil
import pytest

from constraints.compiler import Compiler
from constraints.errors import ConstraintError, RetriesExhaustedError
from constraints.processes import watched
from constraints.specs import Output
from constraints.workers import Workers
from engines.loading.sources import locate
from tests import tiny
from tests.forms import Bench, folded
from tests.live import SMOL
from tokenizers_ext.tokenizer import Tokenizer

DRAFT_4 = {"$schema": "http://json-schema.org/draft-04/schema#"}
OBJECT, DIGIT = {"type": "object"}, {"type": "integer", "minimum": 0, "maximum": 9}
WORD = {"type": "string", "maxLength": 3}


def record(*, closed=True, **properties):
    return OBJECT | {"properties": properties} | ({"additionalProperties": False} if closed else {})


def array(items, **keywords):
    return {"type": "array", "items": items, "maxItems": 6} | keywords


PAIR = record(z=DIGIT, a=WORD)
TREE = {"$defs": {"t": record(n=DIGIT, more=array({"$ref": "#/$defs/t"}, maxItems=1))}}
SHAPES = {"$defs": {"r": record(r=WORD, closed=False), "w": record(w=WORD, closed=False)}}
# Each with texts that are valid, and texts that are not.
BY_THE_MASK = [
    (
        record(a={"const": "<|end|>"}, b={"const": "e\u0301"}),
        ['{"a": "<|end|>", "b": "e\u0301"}'],
        [],
    ),
    (PAIR, ['{"z": 1, "a": "x"}', '{\n  "z": 1\n}'], ['{"a": "x", "z": 1}', "{  }", "{\n\n}"]),
    (record(b={}, a=DIGIT), ['{"b": 1, "a": 1}'], ['{"a": 1, "b": 1}']),
    (PAIR | {"x-guidance": {"whitespace_pattern": " *"}}, [], ["{   }"]),
    (record(a=DIGIT, closed=False), ['{"b": "\\u00e9"}'], ['{"\\u0061": "x"}']),
    ({"type": "number"}, ["1" * 24, "-0.5e-12"], ["1" * 25, "1e999", "0." + "3" * 25]),
    ({"type": "integer", "maximum": 2**63 - 1}, [str(2**62)], [str(2**63)]),
    (
        PAIR | {"oneOf": [{"required": ["a"]}, {"required": ["z"]}]},
        ['{"z": 1}'],
        ["{}", '{"z": 1, "a": ""}'],
    ),
    (WORD | {"not": {"enum": ["a", "a.", ""]}}, ['"ab"', '"a.."'], ['"a"', '"a."', '""']),
    (PAIR | {"dependentRequired": {"z": ["a"]}}, ["{}", '{"z": 1, "a": ""}'], ['{"z": 1}']),
    (DRAFT_4 | PAIR | {"dependencies": {"a": {"required": ["z"]}}}, ['{"z": 1}'], ['{"a": ""}']),
    (
        PAIR
        | {
            "if": {"properties": {"z": {"minimum": 5}}},
            "then": {"required": ["a"]},
            "else": record(z={}),
        },
        ['{"z": 4}', '{"z": 5, "a": ""}'],
        ['{"z": 5}', '{"z": 4, "a": ""}'],
    ),
    (DRAFT_4 | DIGIT | {"exclusiveMaximum": True}, ["8"], ["9"]),
    (
        {"type": "array", "items": [DIGIT, WORD], "additionalItems": False},
        ['[1, ""]'],
        ['[1, "", 1]'],
    ),
    (TREE | {"$ref": "#/$defs/t"}, ['{"more": [{"more": [{"n": 1}]}]}'], ['{"more": [{"n": ""}]}']),
    (
        SHAPES | {"oneOf": [{"$ref": "#/$defs/r"}, {"$ref": "#/$defs/w"}]},
        ['{"r": "", "w": 1}'],
        ["{}"],
    ),
    (
        OBJECT | {"allOf": [record(a=DIGIT, closed=False)], "unevaluatedProperties": False},
        ['{"a": 1}'],
        ['{"b": 1}'],
    ),
    (
        OBJECT | {"propertyNames": {"pattern": "^a{1,3}$"}, "additionalProperties": DIGIT},
        ['{"aa": 1}'],
        ['{"b": 1}'],
    ),
    (
        record(a=DIGIT) | {"patternProperties": {"^[0-9]$": WORD}},
        ['{"a": 1, "1": ""}'],
        ['{"b": 1}'],
    ),
    (record(a=DIGIT, closed=False) | {"minProperties": 1}, ['{"b": 1}', '{"a": 1}'], ["{}"]),
    (WORD | {"pattern": r"^.\S$"}, ['"aé"'], [r'"\ra"', '"\u2028a"', '"a\ufeff"']),
    (WORD | {"pattern": r"^[\s.]$"}, ['" "', '"."'], ['"\x85"', '"a"']),
    (
        {"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1},
        ["0.999999", "0." + "0" * 24 + "1"],
        ["0." + "0" * 25 + "1", "1", "0.0"],
    ),
    (
        {"type": "string", "format": "uuid4"},
        ['"3f2504e0-4f89-41d3-9a0c-0305e82c3301"'],
        ['"3f2504e0-4f89-11d3-9a0c-0305e82c3301"', '"a"'],
    ),
    ({"type": "string", "format": "ipvanyaddress"}, ['"::1"', '"10.0.0.1"'], ['"a"']),
    (WORD | {"format": "postcode"}, ['"a"'], ["1"]),
    ({"type": "string", "format": "date"}, ['"2024-02-29"', '"2000-02-29"'], ['"1900-02-29"']),
]
BY_THE_VALIDATOR = [
    ({"type": "number", "exclusiveMinimum": 0, "maximum": 0.5}, ["0.25"], ["0", "0.0"]),
    (
        array({"enum": ["red", "red wine", "rose"]}, uniqueItems=True, minItems=3),
        ['["red wine", "red", "rose"]'],
        ['["red", "red", "rose"]'],
    ),
    (array(DIGIT, uniqueItems=True, minItems=6), ["[1, 2, 3, 4, 5, 6]"], ["[1, 2, 3, 4, 5, 1]"]),
    (array(PAIR, uniqueItems=True, minItems=4), [], ['[{}, {"z": 1}, {"z": 2}, { }]']),
    (array(WORD, contains={"const": "the"}), ['["a", "the"]'], ["[]", '["a"]']),
    (
        array(DIGIT, contains={"minimum": 3}, maxContains=1, minItems=3),
        ["[1, 5, 2]"],
        ["[5, 5, 2]"],
    ),
    ({"oneOf": [DIGIT, {"type": "number", "minimum": 0, "maximum": 9}]}, ["1.5"], ["1", "1.0"]),
    ({"type": "string", "pattern": "^(?=.*1)(?!a)[a-c1]{3}$"}, ['"b1a"'], ['"a1b"', '"bbb"']),
    ({"type": "string", "format": "regex", "maxLength": 4}, ['"a+"'], ['"a("']),
    (
        record(a=DIGIT, b=DIGIT, c=DIGIT, d=DIGIT) | {"minProperties": 2, "maxProperties": 2},
        ['{"a": 1, "d": 1}'],
        ['{"a": 1}', '{"a": 1, "b": 1, "c": 1}'],
    ),
    (
        OBJECT
        | {
            "patternProperties": {"^[ab]$": DIGIT, "^[bc]$": {"enum": [1, "x"]}},
            "additionalProperties": False,
        },
        ['{"b": 1, "c": "x"}'],
        ['{"b": 2}'],
    ),
    (
        record(first=DIGIT, tags={"anyOf": [array(DIGIT, uniqueItems=True), {"type": "null"}]}),
        ['{"tags": null}'],
        ['{"tags": [1, 1]}'],
    ),
]


@pytest.fixture(scope="module", params=[tiny.byte_level_tokenizer, tiny.sentencepiece_tokenizer])
def bench(request):
    return Bench(request.param())


def form_of(bench, schema):
    return bench.compiler.compile(Output("json", schema))


@pytest.mark.parametrize(("schema", "valid", "invalid"), BY_THE_MASK + BY_THE_VALIDATOR)
def test_accepts_and_rejects(bench, schema, valid, invalid):
    form = form_of(bench, schema)
    assert form.may_take_back == ((schema, valid, invalid) in BY_THE_VALIDATOR)
    assert [text for text in valid + invalid if bench.accepts(form, text)] == valid


@pytest.mark.parametrize("schema", [schema for schema, _, _ in BY_THE_MASK + BY_THE_VALIDATOR])
def test_whatever_a_model_writes_is_valid(bench, schema):
    is_old = isinstance(schema.get("items"), list)
    judge = jsonschema.Draft7Validator if is_old else jsonschema.validators.validator_for(schema)
    replies = [folded(bench.ramble(form_of(bench, schema), seed)) for seed in range(8)]
    finished = [text for text, _, _, reason in replies if reason == "stop"]
    assert len(finished) >= 6
    for text in finished:
        judge(schema).validate(json.loads(text))


@pytest.mark.parametrize("name", sorted(set(jsonschema_rs.known_formats(20)) - {"regex"}))
def test_every_format_is_masked_to_valid_values(bench, name):
    form = form_of(bench, schema := {"type": "string", "format": name})
    assert not form.may_take_back
    for seed in range(10):
        value = json.loads(folded(bench.ramble(form, seed))[0])
        assert jsonschema_rs.is_valid(schema, value, validate_formats=True), value


def test_only_what_is_certain_is_shown(bench):
    schema = record(a=WORD, b=array(DIGIT, uniqueItems=True), c=WORD)
    deltas = bench.replay(form_of(bench, schema), '{"a": "xy", "b": [1, 1, 2], "c": "xy"}')
    shown = [delta.text for delta in deltas if delta.text]
    [held] = [text for text in shown if "[" in text]
    assert len(set(numbers := json.loads(re.search(r"\[.*\]", held, re.S)[0]))) == len(numbers)
    assert shown.count("x") + shown.count("y") >= 2


@pytest.mark.parametrize("keyword", ["anyOf", "oneOf"])
@pytest.mark.parametrize("bundled", [False, True])
def test_deep_values_of_many_recursive_alternatives_are_judged(bench, keyword, bundled):
    """To explain a fault this deep would take 8 ** 12 steps."""
    term = {"$ref": "#/$defs/term"}
    steps = [record(of=term, op={"const": n}) | {"required": ["of", "op"]} for n in range(8)]
    terms = {"$defs": {"term": {keyword: [array(DIGIT, uniqueItems=True), *steps]}}}
    if bundled:
        term, terms = term | terms | {"$id": "urn:example:term"}, {}
    form = form_of(bench, terms | record(a=term, b=WORD) | {"required": ["a", "b"]})
    good, bad = (
        '{"a": ' + '{"of": ' * 12 + leaf + ', "op": 7}' * 12 + ', "b": ""}'
        for leaf in ("[1, 2]", "[1, 1]")
    )
    assert (bench.accepts(form, good), bench.accepts(form, bad)) == (True, False)


def test_nesting_and_slow_checks_are_bounded(bench, monkeypatch):
    with pytest.raises(ConstraintError, match="128 levels"):
        bench.accepts(form_of(bench, {}), "[" * 200)
    monkeypatch.setattr("time.thread_time", itertools.count().__next__)
    with pytest.raises(ConstraintError, match="took over 2 s"):
        bench.accepts(form_of(bench, {}), "[1, 2, 3]")


@pytest.mark.parametrize(
    ("grammar", "words"),
    [
        ('start: a "!"\na[max_tokens=2]: /[a-z]{30}/', "max_tokens"),
        ('start: "<a>" /<b>/ <|end|> "b"', r"special token <\|end"),
        ("?start: start", "no text can meet it"),
    ],
)
def test_grammars_that_cannot_be_enforced_are_refused(bench, grammar, words):
    with pytest.raises(ConstraintError, match=words):
        bench.compiler.compile(Output("grammar", grammar))


def test_retries_are_bounded(bench):
    never = {"type": "string", "pattern": r"^([a-z]{9})\1$"}
    with pytest.raises(RetriesExhaustedError, match=r"'pattern' fails .* #/a, after 65 tries"):
        bench.ramble(form_of(bench, record(a=never) | {"required": ["a"]}), 0)


@pytest.mark.parametrize(
    ("schema", "words"),
    [
        (record(a={"type": "strng"}), "#/properties/a/type.*strng"),
        (record(a={"pattern": "("}), "#/properties/a/pattern"),
        (record(a={"$ref": "#/$defs/absent"}), r"'\$ref' at #/properties/a .*absent"),
        (record(a={"$ref": "http://127.0.0.1:9/a.json"}), r"at #/properties/a .*ever fetched"),
        (record(a=DIGIT | {"minimum": 10}) | {"required": ["a"]}, "'minimum'.* at #/properties/a"),
        (record(a={"$ref": "#"}) | {"required": ["a"]}, "no value"),
        ({"const": {"id": [2**53 + 1]}}, "too large"),
        (DIGIT | {"minimum": 10**30, "maximum": 10**31}, "'minimum' of 1000.* 64-bit"),
        (record(a={"$ref": "#/properties/a"}), "#/properties/a leads only back"),
        ({"description": "a" * 2**20}, "over the limit"),
    ],
)
def test_what_cannot_be_enforced_is_refused(bench, schema, words):
    with pytest.raises(ConstraintError, match=words):
        form_of(bench, schema)


def test_keywords_that_do_nothing_are_named(bench):
    schema = record(a={"requried": [], "x-note": 1}, b={"format": "postcode"}, c={"const": 1})
    expected = ["/properties/a/requried", "/properties/b/format", "/properties/c/const"]
    assert [pointer for _, pointer in form_of(bench, DRAFT_4 | schema).unknown] == expected


def test_slow_or_crashing_work_is_stopped_and_harms_no_other():
    workers = Workers()
    with ThreadPoolExecutor() as pool:
        endless, crash = (
            pool.submit(workers.run, sum, range(10**15), seconds=0.5),
            pool.submit(workers.run, os.abort),
        )
        assert workers.run(sum, [1, 2]) == 3
    assert "takes over 0.5 s" in str(endless.exception())
    assert "too intricate" in str(crash.exception())
    with pytest.raises(ConstraintError, match="MemoryError"):
        workers.run(bytearray, 2**31)


def test_a_worker_is_ended_for_its_memory_where_the_system_sets_no_limit(monkeypatch):
    monkeypatch.setattr("constraints.processes._MEMORY_BYTES", 2**26)
    greedy = "input(); held = b'x' * 2**27; import time; time.sleep(60)"
    with psutil.Popen([sys.executable, "-c", greedy], stdin=subprocess.PIPE) as worker:
        with pytest.raises(MemoryError), watched(worker, 60):
            worker.communicate(b"\n")
        assert worker.returncode != 0


def test_text_that_the_vocabulary_cannot_spell_ends_in_a_plain_error():
    tokenizer = Tokenizer.load(locate(SMOL).folder)  # It has no token for the byte 0xF1.
    compiler = Compiler(tokenizer, len(tokenizer.token_bytes), [tokenizer.eos_id])
    schema = record(a={"type": "boolean"}, b={"const": "a\U00040000"}) | {"required": ["a", "b"]}
    constraint = compiler.compile(Output("json", schema)).constraint.fork()
    with pytest.raises(ConstraintError, match=r"^(?!.*(KeyError|Traceback))[^\n]*$"):
        while not constraint.done:
            constraint.advance(int(constraint.mask().nonzero()[0][-1]))


@pytest.mark.parametrize("schema", [{"type": "object"}, {"properties": {"id": DIGIT}}])
def test_no_key_is_written_twice_in_one_object(bench, schema):
    form = bench.compiler.compile(Output("json", schema))
    assert bench.accepts(form, '{"the": {"the": 1}, "then": [{"a": 1}, {"a": 2}], "th": 3}')
    for key in ("the", "", 'a\\"b', "水"):
        assert bench.accepts(form, f'{{"{key}": 1, "b": 2}}')
        assert not bench.accepts(form, f'{{"{key}": 1, "b": {{}}, "{key}": 2}}')
