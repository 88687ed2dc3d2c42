"""Tools that are not strict, with schemas that are broken."""

import json
import random
from functools import partial

import pytest

from constraints.compiler import Compiler
from constraints.errors import ConstraintError
from constraints.specs import Tool, Tools
from constraints.tools.formats import FORMATS
from constraints.workers import WORKERS
from tests import tiny
from tests.constraints.calls import NOTATIONS, POINT, TEXT, form_for, of, takes
from tests.constraints.test_arguments import NESTED
from tests.constraints.test_json_schema import DIGIT, record
from tests.forms import Bench


@pytest.fixture(scope="module")
def bench():
    backend = tiny.byte_level_tokenizer()
    # Tokens that straddle a string's ends and its escapes, as real ones do.
    backend.add_tokens(['": "', '"}}', ' "*', "\\n", "\\n+", '\\"', "nd", "h\n", "\n<", ">\n*"])
    return Bench(backend)


SLOPPY = [
    (of(TEXT, required=None), {"a": "x"}, {"a": 1}, "/required"),
    ({"type": "object", "properties": None}, {"a": 1}, None, "/properties"),
    (of(TEXT | {"required": True}), {"a": "x"}, {"n": 1}, "/properties/a/required"),
    (of(TEXT, required="a"), {"a": "x"}, {"n": 1}, "/required"),
    (of({"type": "String"}), {"a": "x"}, {"a": 1}, "/properties/a/type"),
    (of("int"), {"a": 1}, {"a": "x"}, "/properties"),
    (of({"type": "any"}), {"a": [1]}, {"n": "x"}, "/properties/a/type"),
    (of(TEXT | {"maxLength": "2"}), {"a": "xy"}, {"a": "xyz"}, "/properties/a/maxLength"),
    (of(TEXT | {"pattern": "(a"}), {"a": "x"}, {"a": 1}, "/properties/a/pattern"),
    (of(TEXT | {"enum": []}, required=["a"]), {"a": "x"}, {"a": 1}, "/properties/a/enum"),
    (of({"$ref": "#/$defs/P", "$defs": {"P": DIGIT}}), {"a": 1}, {"a": "x"}, "/properties/a/$ref"),
    (of({"$ref": "other.json"}), {"a": "x"}, {"n": "x"}, "/properties/a/$ref"),
    (of(DIGIT | {"minimum": 20}, required=["a"]), {"a": 30}, {"a": 1, "n": "x"}, "/properties/a"),
    ({"type": "string"}, {"any": 1}, None, ""),
    ({"type": "object", "properties": ["a"]}, {"a": 1}, None, "/properties"),
]


@pytest.mark.parametrize(("schema", "meant", "wrong", "pointer"), SLOPPY)
def test_a_broken_schema_is_read_sensibly_unless_it_is_strict(bench, schema, meant, wrong, pointer):
    form = form_for(bench, "hermes", schema, strict=False)
    assert takes(bench, form, meant)
    assert wrong is None or not takes(bench, form, wrong)
    assert ("f", pointer) in form.unknown
    with pytest.raises(ConstraintError) as raised:
        form_for(bench, "hermes", schema)
    assert raised.value.tool == "f"


@pytest.mark.parametrize("family", NOTATIONS)
def test_an_argument_that_nothing_satisfies_is_freed(bench, family):
    form = form_for(bench, family, of({"type": "integer", "enum": ["1"]}), strict=False)
    assert (takes(bench, form, {"a": 1}, family), form.unknown) == (True, [("f", "/properties/a")])


def test_a_tool_that_gives_no_grammar_loosens_only_itself(bench):
    vast = record(a={"type": "array", "items": POINT, "minItems": 2**40})
    huge = record(a={"type": "array", "items": POINT, "maxItems": 2**53}, **{"\x7f": DIGIT})
    tools = [Tool("g", vast), Tool("h", huge), Tool("f", POINT)]
    form = bench.compiler.compile(None, Tools(FORMATS["hermes"], tools))
    assert form.unknown == [("g", "")]
    with pytest.raises(ConstraintError) as raised:
        form_for(bench, "hermes", vast)
    assert raised.value.tool == "f"


def test_any_damage_to_a_schema_still_gives_a_form(bench):
    junk = [None, True, 0, -1.5, "", "x", "#", [], [None], ["a", "a"], {}, {"a": None}]
    for seed in range(150):
        rng, schema = random.Random(seed), json.loads(json.dumps(NESTED))
        for _ in range(3):
            node = schema
            while rng.random() < 0.7 and (inner := [v for v in node.values() if type(v) is dict]):
                node = rng.choice(inner)
            key = rng.choice([*node, "type", "items", "enum", "$ref", "anyOf", "required", "not"])
            node[key] = json.loads(json.dumps(rng.choice(junk)))
        assert (
            form_for(bench, rng.choice(list(FORMATS)), schema, strict=False).constraint.mask().any()
        )


def test_a_tool_that_takes_too_long_loosens_only_itself(bench):
    choices = [{"oneOf": [{"required": [f"a{n}"]}, {"required": [f"b{n}"]}]} for n in range(30)]
    heavy = {"properties": {f"p{n}": {"allOf": choices, "minProperties": n} for n in range(60)}}
    hasty = Compiler(
        bench.tokenizer, tiny.VOCAB_SIZE, [tiny.END], partial(WORKERS.run, seconds=0.1)
    )
    form = hasty.compile(None, Tools(FORMATS["hermes"], [Tool("g", heavy), Tool("f", POINT)]))
    assert form.unknown == [("g", "")]
    assert not takes(bench, form, {"x": 1})
