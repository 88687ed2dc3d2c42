"""JSON Schema to an llguidance grammar."""

import json
from collections.abc import Mapping
from typing import Any

from llguidance import LLMatcher

from constraints.types import ConstraintError

# Between two JSON tokens: a space, or one indented line break. That leaves nothing to spin on.
# Allowing no line breaks at all derails small models, which expect one after "{".
_WHITESPACE = r" |\n[ \t]{0,32}"


def grammar_for_schema(schema: Mapping[str, Any]) -> str:
    try:
        return LLMatcher.grammar_from_json_schema(
            json.dumps(schema),
            # Overrides, not defaults: a schema's own "x-guidance" must not loosen these.
            overrides={
                "item_separator": ",",
                "key_separator": ":",
                "whitespace_pattern": _WHITESPACE,
                "lenient": False,
                "coerce_one_of": False,
            },
        )
    except ValueError as error:
        raise ConstraintError(str(error)) from error
