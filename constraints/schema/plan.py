"""How one schema is enforced."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import jsonschema_rs as rs

from constraints.errors import ConstraintError
from constraints.schema.grammar import refusal
from constraints.schema.holds import Holds
from constraints.schema.lower import Lowering, References
from constraints.schema.read import in_its_draft, unknown_keywords, unsatisfiable, validator_of
from constraints.schema.walk import Document, Schema, subschemas

# Left out in this order, where the normal form does not model a schema or grows too large.
_HARD_KEYWORDS = (
    ("unevaluatedProperties", "unevaluatedItems", "dependencies", "dependentRequired"),
    ("dependentSchemas", "if", "not", "oneOf"),
    ("patternProperties", "propertyNames", "contains", "$dynamicRef", "$recursiveRef"),
)
_MOST_GROWTH = 20
_SMALL_BYTES = 50_000


@dataclass(frozen=True)
class SchemaPlan:
    original: Schema
    masked: Schema
    """For llguidance."""
    narrow: Schema | None
    """A stricter one, for a model that keeps failing under `masked`."""
    holds: Holds
    checked: Schema
    """For unfinished values. Equal to the original, with the alternatives that `holds` knows."""
    unknown: Sequence[str]
    """The pointers of keywords and formats that constrain nothing."""


def plan_schema(sent: Schema | bool) -> SchemaPlan:
    original = in_its_draft(sent)
    validator_of(original)
    unknown = list(unknown_keywords(original))
    document, size = Document(original), len(json.dumps(original))
    schema, problem = original, "it is too intricate"
    for keywords in ((), *_HARD_KEYWORDS):
        schema = _without(keywords, schema) if keywords else schema
        with suppress(rs.canonical.CanonicalizationError):
            normal = rs.canonicalize(schema, validate_formats=True, offline=True)
            if isinstance(view := normal.view(), rs.canonical.RawView):
                problem = f"the part at #{view.pointer or ''} is too intricate"
                continue
            if normal.satisfiability() == rs.canonical.Satisfiability.NO:
                raise unsatisfiable(original)
            references = References(normal, size)
            lowered = Lowering(references, document)
            masked = _plain(lowered.schema)
            if len(json.dumps(masked)) > max(_SMALL_BYTES, _MOST_GROWTH * size):
                continue
            if refused := refusal(masked):
                if refused.startswith("Unsatisfiable"):
                    raise unsatisfiable(original)
                problem = refused
                continue
            holds = True if keywords else lowered.holds
            if not holds:
                return SchemaPlan(original, masked, None, False, original, unknown)
            narrow = _plain(Lowering(references, document, narrow=True).schema)
            helps = narrow != masked and not refusal(narrow)
            checked = original if keywords else _plain(normal.to_json_schema())
            return SchemaPlan(original, masked, narrow if helps else None, holds, checked, unknown)
    raise ConstraintError(problem)


def _plain(schema: Any) -> Schema:
    """The normal form has Decimals."""
    plain: Schema = json.loads(json.dumps(schema, default=float))
    return plain


def _without(keywords: Sequence[str], schema: Schema) -> Schema:
    """A schema that admits all that this one does."""
    wider = _plain(schema)
    for _, node in subschemas(wider, anywhere=True):
        # These turn what is allowed into what is not, so nothing under them may be widened.
        for keyword in {*keywords, "not", "if", "oneOf", "maxContains"}.intersection(node):
            value = node.pop(keyword)
            if keyword == "oneOf":
                node.setdefault("anyOf", value)
            elif keyword == "patternProperties":
                node.pop("additionalProperties", None)
    return wider
