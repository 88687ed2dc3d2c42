"""JSON Schema to an llguidance grammar."""

import json
from collections.abc import Mapping
from typing import Any

from llguidance import LLMatcher

from constraints.types import ConstraintError


def grammar_for_schema(schema: Mapping[str, Any]) -> str:
    try:
        return LLMatcher.grammar_from_json_schema(
            json.dumps(schema),
            # Overrides, not defaults: a schema's own "x-guidance" must not loosen these.
            overrides={
                # Fixed separators leave a model no whitespace to spin on.
                "item_separator": ", ",
                "key_separator": ": ",
                "whitespace_flexible": False,
                "whitespace_pattern": None,
                "lenient": False,
                "coerce_one_of": False,
            },
        )
    except ValueError as error:
        raise ConstraintError(str(error)) from error
