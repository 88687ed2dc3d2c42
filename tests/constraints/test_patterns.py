"""Patterns mean what they do in JavaScript, to the mask and to the validator."""

import json
import random
import re

import pytest

from constraints.schema.check import may_yet_match
from constraints.specs import Output
from tests import tiny
from tests.forms import Bench, folded

# A pattern, texts that JavaScript finds it in, and texts that it does not.
LENIENT = [
    (r"^\{\{.+}}$", ["{{a}}"], ["{{a}"]),
    (r"^{[a-z]+}$", ["{ab}"], ["ab"]),
    (r"^a{,2}$", ["a{,2}"], ["aa"]),
    (r"^[a-z0-9_[\]-]{3,8}$", ["a[]-"], ["a", "a^b"]),
    (r"^[\w-\.]+$", ["a-b.c"], ["a,b"]),
    (r"^[+-\d]+$", ["+-1"], [","]),
    (r"^[a&&b~~]+$", ["a&b~"], ["c"]),
    (r"^[a-c--e]+$", ["b-.e"], ["f"]),
    (r"^\<\_\e\:\/\ \>$", ["<_e:/ >"], ["_e:/ "]),
    (r"^a]$", ["a]"], ["a"]),
    (r"^[^]$", ["\n", "a"], ["ab"]),
    (r"^a[]?$", ["a"], ["ab"]),
    (r"^[^^\-\\]$", ["a"], ["^", "-", "\\"]),
    (r'^[^"]+[\0-\x1f]$', ["a\\\n"], ['"\n', "a\\"]),
    (r"^\cJ\x41\u00e9[\t\u6c34]$", ["\nAé水"], ["cJAé水"]),
    (r"^\ud83c\udf3e$", ["🌾"], ["a"]),
    (r"^[^\ud800-\udfff]\d\S$", ["a1b"], ["a١b", "a1\u00a0"]),  # noqa: RUF001
]


@pytest.fixture(scope="module")
def bench():
    return Bench(tiny.byte_level_tokenizer())


def form_for(bench, schema):
    return bench.compiler.compile(Output("json", {"type": "string"} | schema))


@pytest.mark.parametrize(("pattern", "matching", "others"), LENIENT)
def test_lenient_syntax_guides_the_mask(bench, pattern, matching, others):
    form = form_for(bench, {"pattern": pattern})
    assert not form.may_take_back
    taken = [t for t in matching + others if bench.accepts(form, json.dumps(t, ensure_ascii=False))]
    assert taken == matching


@pytest.mark.parametrize(
    ("schema", "meant"),
    [
        ({"pattern": "^(?!ab)"}, "ab"),
        ({"pattern": r"^([ab])\1"}, "ab"),
        ({"not": {"pattern": "b"}}, "ab"),
        ({"anyOf": [{"pattern": "^(?!a)"}, {"pattern": "^a(?!b)"}]}, "ab"),
    ],
)
def test_a_hopeless_string_is_taken_back_before_it_closes(bench, schema, meant):
    constraint = form_for(bench, schema).constraint.fork()
    tokens = map(bench.tokenizer.token_to_id, f'"{meant}')
    assert [constraint.advance(token) for token in tokens] == [0, 0, 1]


def test_a_model_that_would_ramble_in_a_hopeless_string_ends_validly(bench):
    schema = {"type": "array", "items": {"type": "string", "pattern": "^(?!ab).*(?<!a)$"}}
    form = bench.compiler.compile(Output("json", schema))
    content, _, _, reason = folded(bench.replay(form, '["ab' + "c" * 200 + '"]', max_tokens=400))
    assert (json.loads(content)[0][:2] != "ab", reason) == (True, "stop")


def test_no_start_of_a_matching_text_is_hopeless():
    parts = [
        "a",
        "b",
        " ",
        ".",
        "[ab]*",
        "a?",
        r"\b",
        r"\B",
        "(?!a$)",
        "(?=.*b)",
        "(?<!a)",
        "(?! )",
    ]
    rng, checked = random.Random(0), 0
    for _ in range(3000):
        pattern = "^" + "".join(rng.choices(parts, k=4)) + rng.choice(["", "$", "(?!.* $).*"])
        text = "".join(rng.choices("ab ", k=rng.randint(1, 5)))
        if re.search(pattern, text):
            checked += 1
            assert all(may_yet_match(pattern, text[:end]) for end in range(len(text))), pattern
    assert checked > 100
