"""The schema that `parse` holds a reply to. It says more of a type than Pydantic's own does."""

import re

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema as core


class Exact(GenerateJsonSchema):
    def model_schema(self, schema: core.ModelSchema) -> JsonSchemaValue:
        return _closed(super().model_schema(schema))

    def dataclass_schema(self, schema: core.DataclassSchema) -> JsonSchemaValue:
        return _closed(super().dataclass_schema(schema))

    def typed_dict_schema(self, schema: core.TypedDictSchema) -> JsonSchemaValue:
        return _closed(super().typed_dict_schema(schema))

    def dict_schema(self, schema: core.DictSchema) -> JsonSchemaValue:
        has_numbers = "keys_schema" in schema and schema["keys_schema"]["type"] == "int"
        keys = {"propertyNames": {"pattern": "^(0|-?[1-9][0-9]*)$"}} if has_numbers else {}
        return super().dict_schema(schema) | keys

    def decimal_schema(self, schema: core.DecimalSchema) -> JsonSchemaValue:
        """A string keeps every digit, but only a number can be held to bounds."""
        number: JsonSchemaValue = super().decimal_schema(schema)["anyOf"][0]
        has_bounds = len(number) > 1
        return number if has_bounds else {"type": "string", "pattern": r"^-?[0-9]+(\.[0-9]+)?$"}

    def url_schema(self, schema: core.UrlSchema) -> JsonSchemaValue:
        schemes = "|".join(map(re.escape, schema.get("allowed_schemes", ())))
        return super().url_schema(schema) | ({"pattern": f"^({schemes})://[^/]"} if schemes else {})


def _closed(described: JsonSchemaValue) -> JsonSchemaValue:
    """Pydantic would drop other keys, and a small model writes them without end."""
    if "properties" in described:
        described.setdefault("additionalProperties", False)
    return described
