"""A schema that llguidance takes, as one of its grammars."""

import json
import re
from collections.abc import Sequence
from typing import Any

import regex
from llguidance import LLMatcher, LLParserLimits

from constraints.schema.walk import Schema, subschemas

Grammars = Sequence[dict[str, Any]]
"""In llguidance's words. The first is Lark, and may name the others."""

LIMITS = LLParserLimits(
    max_items_in_row=20_000,
    initial_lexer_fuel=10_000_000,
    step_lexer_fuel=2_000_000,
    step_max_items=500_000,
    verbose_errors=False,  # They would quote the whole grammar and the text so far.
)
# Between two JSON tokens: a space, or one indented line break. That leaves nothing to spin on.
# Allowing no line breaks at all derails small models, which expect one after "{".
WHITESPACE = r" |\n( {0,32}|\t{1,8})"
_OPTIONS = {
    "whitespace_pattern": WHITESPACE,
    # Or a model that starts on \u00e9 is steered into a control character.
    "json_allow_general_unicode_escapes": True,
}

PATTERN_PIECE = re.compile(r"\\.|\[(?:\\.|[^\]\\])*\]|\(\?<?[=!]|.", re.DOTALL)
_SPACES = r"\t-\r \xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000\ufeff"
# What these mean in a schema, which is not quite what they mean in Rust.
_CLASSES = {".": r"[^\n\r\u2028\u2029]", r"\s": f"[{_SPACES}]", r"\S": f"[^{_SPACES}]"}


def json_grammar(schema: Schema, name: str = "json", *, one_line: bool = False) -> dict[str, Any]:
    copy = json.loads(json.dumps(schema))
    for _, node in subschemas(copy):
        if "pattern" in node:
            node["pattern"] = _for_mask(node["pattern"])
        if patterns := node.get("patternProperties"):
            node["patternProperties"] = {_for_mask(key): value for key, value in patterns.items()}
    options = _OPTIONS | ({"whitespace_pattern": " "} if one_line else {})
    return {"name": name, "json_schema": copy | {"x-guidance": options}}


def _for_mask(pattern: str) -> str:
    return PATTERN_PIECE.sub(_exact_class, in_rust(pattern))


def _exact_class(found: re.Match[str]) -> str:
    """llguidance lets any escape into a class that has all control characters, \\" and \\\\ too."""
    piece = found[0]
    if not (piece.startswith("[^") or r"\x00-" in piece) or regex.fullmatch(f"{piece}+", '\\"'):
        return piece
    return rf"[^\x00{piece[2:]}" if piece[1] == "^" else piece.replace(r"\x00-", r"\x01-")


def in_rust(pattern: str) -> str:
    return "".join(
        _CLASSES.get(piece) or re.sub(r"\\.", lambda m: _CLASSES.get(m[0], m[0]), piece)
        for piece in PATTERN_PIECE.findall(pattern)
    )


def refusal(schema: Schema) -> str | None:
    """Why llguidance would not enforce all of a schema."""
    grammar = json.dumps({"grammars": [json_grammar(schema)]})
    _, problems = LLMatcher.validate_grammar_with_warnings(grammar, limits=LIMITS)
    return problems[0].partition("\n")[0] if problems else None
