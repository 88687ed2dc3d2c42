"""The wire types that constrain a reply's content."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, ValidationInfo, field_validator, model_validator

from constraints.errors import ConstraintError
from constraints.form import Form
from constraints.specs import Output
from server.apis.openai.chat import unbuilt
from server.http.errors import ApiError
from server.http.wire import WireModel, invalid_at, read_embedded

_ANY_OBJECT = Output("json", {"type": "object"})


def _as_schema(value: Any) -> Any:
    if isinstance(value, str):
        value = read_embedded(value)
    if not isinstance(value, dict | bool):
        raise ValueError("it must be a JSON schema: an object, true or false")
    return value


Schema = Annotated[Any, AfterValidator(_as_schema)]
Choices = Annotated[list[str], Field(min_length=1, fail_fast=True)]


class JsonSchema(WireModel):
    harmless = frozenset({"name", "strict"})  # A schema is always enforced.

    body: Schema = Field(alias="schema")
    description: str | None = None


class ResponseFormat(WireModel):
    type: Literal["text", "json_object", "json_schema", "regex"]
    json_schema: JsonSchema | None = Field(None, validate_default=True)
    regex: str | None = Field(None, validate_default=True)
    body: Schema = Field(None, alias="schema")
    """As llama-server has it, beside the type json_object."""

    @field_validator("body")
    @classmethod
    def _only_for_objects(cls, schema: Any, info: ValidationInfo) -> Any:
        if info.data.get("type") != "json_object":
            raise ValueError("it needs 'type' to be 'json_object'")
        return schema

    @field_validator("json_schema", "regex")
    @classmethod
    def _goes_with_its_type(cls, value: Any, info: ValidationInfo) -> Any:
        if (info.data.get("type") == info.field_name) != (value is not None):
            raise ValueError(f"it must be given when 'type' is '{info.field_name}', and only then")
        return value

    def output(self) -> Output | None:
        if self.json_schema:
            return Output("json", self.json_schema.body)
        if self.body is not None:
            return Output("json", self.body)
        if self.regex is not None:
            return Output("regex", self.regex)
        return _ANY_OBJECT if self.type == "json_object" else None


class StructuredOutputs(WireModel):
    """As vLLM spells them."""

    unbuilt = unbuilt.STRUCTURED_OUTPUT_FIELDS

    json_: Schema = Field(None, alias="json")
    regex: str | None = None
    choice: Choices | None = None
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


class OtherOutputs(WireModel):
    """As vLLM and llama-server spell them."""

    structured_outputs: StructuredOutputs | None = None
    json_schema: Schema = None
    grammar: str | None = None
    guided_json: Schema = None
    guided_regex: str | None = None
    guided_choice: Choices | None = None
    guided_grammar: str | None = None


class OutputFields(OtherOutputs):
    response_format: ResponseFormat | None = None

    @property
    def output(self) -> Output | None:
        return next(iter(self._outputs().values()), None)

    @property
    def output_field(self) -> str:
        return next(iter(self._outputs()), "response_format")

    def loosened_in(self, form: Form) -> Iterator[str]:
        for tool, pointer in form.unknown:
            yield self.field_of(tool) + pointer.replace("/", ".")

    def refusal(self, error: ConstraintError) -> ApiError:
        field, output = self.field_of(error.tool), self.output
        noun = output.kind if output and output.kind != "json" and error.tool is None else "schema"
        noun = "grammar" if field.endswith("custom.format") else noun
        whose = "" if error.tool is None else f" of the tool {error.tool!r}"
        problem = f"The {noun}{whose} cannot be enforced: {str(error)[:600]}."
        return ApiError(400, f"invalid_{noun}", f"{problem} Correct or remove that part.", field)

    def field_of(self, tool: str | None) -> str:
        """Where a tool's schema stands, or for None the reply's."""
        return self.output_field

    def _outputs(self) -> dict[str, Output]:
        wrapped = {name: getattr(self, name) for name in ("response_format", "structured_outputs")}
        stated = {name: wrapper.output() for name, wrapper in wrapped.items() if wrapper} | {
            "json_schema": Output("json", self.json_schema),
            "grammar": Output("grammar", self.grammar or None),
            "guided_json": Output("json", self.guided_json),
            "guided_regex": Output("regex", self.guided_regex),
            "guided_choice": Output("choice", self.guided_choice),
            "guided_grammar": Output("grammar", self.guided_grammar or None),
        }
        return {name: o for name, o in stated.items() if o and o.value is not None}

    @model_validator(mode="after")
    def _one_constraint(self) -> Self:
        if len(names := [*self._outputs()]) > 1:
            raise invalid_at(
                f"a reply takes one constraint, so remove it or '{names[0]}'", names[1]
            )
        return self
