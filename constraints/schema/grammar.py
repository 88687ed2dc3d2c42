"""A schema that llguidance takes, as one of its grammars."""

import json
from typing import Any

from llguidance import LLMatcher, LLParserLimits

from constraints.schema.walk import Schema

LIMITS = LLParserLimits(
    max_items_in_row=20_000,
    initial_lexer_fuel=10_000_000,
    step_lexer_fuel=2_000_000,
    step_max_items=500_000,
    verbose_errors=False,  # They would quote the whole grammar and the text so far.
)
_OPTIONS = {
    # Between two JSON tokens: a space, or one indented line break. That leaves nothing to spin on.
    # Allowing no line breaks at all derails small models, which expect one after "{".
    "whitespace_pattern": r" |\n[ \t]{0,32}",
    # Or a model that starts on \u00e9 is steered into a control character.
    "json_allow_general_unicode_escapes": True,
}


def json_grammar(schema: Schema, name: str = "json") -> dict[str, Any]:
    return {"name": name, "json_schema": schema | {"x-guidance": _OPTIONS}}


def refusal(schema: Schema) -> str | None:
    """Why llguidance would not enforce all of a schema."""
    grammar = json.dumps({"grammars": [json_grammar(schema)]})
    _, problems = LLMatcher.validate_grammar_with_warnings(grammar, limits=LIMITS)
    return problems[0].partition("\n")[0] if problems else None
