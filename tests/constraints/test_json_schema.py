import json

import jsonschema
import numpy as np
import pytest

from constraints.json_schema import grammar_for_schema
from constraints.matcher import GrammarCompiler
from constraints.types import ConstraintError
from engines.files.sources import locate
from tests import tiny
from tests.live import SMOL
from tokenizers_ext.tokenizer import Tokenizer

OBJECT = {"type": "object"}
ORDER = {
    "type": "object",
    "properties": {
        "item": {"type": "string", "maxLength": 8},
        "count": {"type": "integer", "minimum": 1, "maximum": 20},
        "marker": {"const": "<|end|>"},
        "accent": {"const": "e\u0301"},
        "tags": {"type": "array", "items": {"enum": ["水", "the"]}, "maxItems": 3},
    },
    "required": ["item", "count", "marker", "accent"],
    "additionalProperties": False,
}


@pytest.fixture(scope="module", params=[tiny.byte_level_tokenizer, tiny.sentencepiece_tokenizer])
def tokenizer(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tokenizer")
    tiny.save_tokenizer(folder, request.param)
    return Tokenizer.load(folder)


def constraint_for(schema, tokenizer):
    compiler = GrammarCompiler(tokenizer, tiny.VOCAB_SIZE, [tiny.END])
    return compiler.compile(grammar_for_schema(schema))


def accepts(schema, text, tokenizer):
    constraint = constraint_for(schema, tokenizer)
    try:
        for byte in text.encode():
            constraint.advance(tokenizer.token_bytes.index(bytes([byte])))
    except ConstraintError:
        return False
    return constraint.mask()[tiny.END]


@pytest.mark.parametrize(
    ("schema", "text", "valid"),
    [
        (OBJECT, '{"a": [1, {"b": null}]}', True),
        (OBJECT, '{\n  "a": [\n    1\n  ]\n}', True),
        (OBJECT, "[1]", False),
        (OBJECT, '{"a": 1', False),
        (OBJECT, "{  }", False),
        (OBJECT, "{\n\n}", False),
        (OBJECT, "{\n" + " " * 33 + "}", False),
        (OBJECT | {"x-guidance": {"whitespace_pattern": " *"}}, "{   }", False),
        ({"type": "integer", "maximum": 20}, "20", True),
        ({"type": "integer", "maximum": 20}, "21", False),
    ],
)
def test_accepts_and_rejects(tokenizer, schema, text, valid):
    assert accepts(schema, text, tokenizer) == valid


@pytest.mark.parametrize("seed", range(20))
def test_any_walk_through_the_masks_is_valid(tokenizer, seed):
    rng, constraint, text = np.random.default_rng(seed), constraint_for(ORDER, tokenizer), b""
    while not constraint.done:
        mask = constraint.mask()
        assert len(mask) == tiny.VOCAB_SIZE
        assert not mask[len(tokenizer.token_bytes) :].any()
        assert not mask[list(tokenizer.special_ids)].any()
        token = int(rng.choice(np.flatnonzero(mask)))
        constraint.advance(token)
        text += tokenizer.token_bytes[token]
    jsonschema.validate(json.loads(text), ORDER)


@pytest.mark.parametrize(
    ("schema", "named"),
    [
        ({"type": "array", "uniqueItems": True}, "uniqueItems"),
        ({"not": {"type": "null"}, "x-guidance": {"lenient": True}}, "not"),
        ({"type": "string", "format": "postcode"}, "postcode"),
        ({"type": "strng"}, "strng"),
        ({"$ref": "#/$defs/absent"}, "absent"),
        ({"type": "integer", "minimum": 2, "maximum": 1}, "(?i)unsatisfiable"),
    ],
)
def test_what_cannot_be_enforced_is_refused(tokenizer, schema, named):
    with pytest.raises(ConstraintError, match=named):
        constraint_for(schema, tokenizer)


def test_text_that_the_vocabulary_cannot_spell_ends_in_a_plain_error():
    tokenizer = Tokenizer.load(locate(SMOL).folder)  # It has no token for the byte 0xF1.
    compiler = GrammarCompiler(tokenizer, len(tokenizer.token_bytes), [tokenizer.eos_id])
    properties = {"a": {"type": "boolean"}, "b": {"const": "a\U00040000"}}
    schema = ORDER | {"properties": properties, "required": ["a", "b"]}
    constraint = compiler.compile(grammar_for_schema(schema))
    with pytest.raises(ConstraintError, match=r"^(?!.*(KeyError|Traceback))[^\n]*$"):
        while not constraint.done:
            constraint.advance(int(constraint.mask().nonzero()[0][-1]))
