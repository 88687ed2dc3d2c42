"""The wire types that constrain a reply's content."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, ValidationInfo, field_validator, model_validator
from pydantic_core import from_json

from constraints.errors import ConstraintError
from constraints.specs import Output
from server.apis.openai.chat import unbuilt
from server.http.errors import ApiError
from server.http.wire import WireModel

_ANY_OBJECT = Output("json", {"type": "object"})


def _as_schema(value: Any) -> Any:
    if isinstance(value, str):
        value = from_json(value, allow_inf_nan=False)
    if not isinstance(value, dict | bool):
        raise ValueError("it must be a JSON schema: an object, true or false")
    return value


Schema = Annotated[Any, AfterValidator(_as_schema)]


class JsonSchema(WireModel):
    harmless = frozenset({"name", "strict"})  # A schema is always enforced.

    body: Schema = Field(alias="schema")
    description: str | None = None


class ResponseFormat(WireModel):
    unbuilt = unbuilt.RESPONSE_FORMAT_FIELDS

    type: Literal["text", "json_object", "json_schema", "regex"]
    json_schema: JsonSchema | None = Field(None, validate_default=True)
    regex: str | None = Field(None, validate_default=True)

    @field_validator("json_schema", "regex")
    @classmethod
    def _goes_with_its_type(cls, value: Any, info: ValidationInfo) -> Any:
        if (info.data.get("type") == info.field_name) != (value is not None):
            raise ValueError(f"it must be given when 'type' is '{info.field_name}', and only then")
        return value

    def output(self) -> Output | None:
        if self.json_schema:
            return Output("json", self.json_schema.body)
        if self.regex is not None:
            return Output("regex", self.regex)
        return _ANY_OBJECT if self.type == "json_object" else None


class StructuredOutputs(WireModel):
    """As vLLM spells them."""

    unbuilt = unbuilt.STRUCTURED_OUTPUT_FIELDS

    json_: Schema = Field(None, alias="json")
    regex: str | None = None
    choice: Annotated[list[str], Field(min_length=1, fail_fast=True)] | None = None
    grammar: str | None = None
    json_object: bool = False

    @model_validator(mode="after")
    def _exactly_one(self) -> "StructuredOutputs":
        if len(self._outputs()) != 1:
            raise ValueError("it must have exactly one of 'json', 'regex', 'choice' and 'grammar'")
        return self

    def output(self) -> Output:
        return self._outputs()[0]

    def _outputs(self) -> list[Output]:
        stated = [
            Output("json", self.json_),
            Output("regex", self.regex),
            Output("choice", self.choice),
            Output("grammar", self.grammar),
        ]
        return [o for o in stated if o.value is not None] + [_ANY_OBJECT] * self.json_object


class OutputFields(WireModel):
    response_format: ResponseFormat | None = None
    structured_outputs: StructuredOutputs | None = None

    @property
    def output(self) -> Output | None:
        stated = self.structured_outputs or self.response_format
        return stated.output() if stated else None

    @property
    def output_field(self) -> str:
        return "structured_outputs" if self.structured_outputs else "response_format"

    @field_validator("structured_outputs")
    @classmethod
    def _one_constraint(cls, outputs: StructuredOutputs, info: ValidationInfo) -> Any:
        if (other := info.data.get("response_format")) and other.output():
            raise ValueError("a reply takes one constraint, so remove it or 'response_format'")
        return outputs


def refusal(error: ConstraintError, output: Output | None, field: str) -> ApiError:
    noun = output.kind if output and output.kind != "json" and error.tool is None else "schema"
    message = f"The {noun} cannot be enforced: {str(error)[:600]}. Correct or remove that part."
    return ApiError(400, f"invalid_{noun}", message, field)
