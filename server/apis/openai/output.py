"""The wire types that constrain a reply's content."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from constraints.specs import Output
from engines.prompts.conversation import ANY_OBJECT, ReplyFormat
from server.apis.openai import unbuilt
from server.core.validation import WireModel, invalid_at
from server.core.values import Schema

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
        return ANY_OBJECT if self.type == "json_object" else None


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
        return [o for o in stated if o.value is not None] + [ANY_OBJECT] * self.json_object


class OtherOutputs(WireModel):
    """As vLLM and llama-server spell them."""

    structured_outputs: StructuredOutputs | None = None
    json_schema: Schema = None
    grammar: str | None = None
    guided_json: Schema = None
    guided_regex: str | None = None
    guided_choice: Choices | None = None
    guided_grammar: str | None = None

    def format(self) -> ReplyFormat | None:
        return next(iter(self._formats()), None)

    def _formats(self) -> list[ReplyFormat]:
        stated = {
            "structured_outputs": self.structured_outputs and self.structured_outputs.output(),
            "json_schema": Output("json", self.json_schema),
            "grammar": Output("grammar", self.grammar or None),
            "guided_json": Output("json", self.guided_json),
            "guided_regex": Output("regex", self.guided_regex),
            "guided_choice": Output("choice", self.guided_choice),
            "guided_grammar": Output("grammar", self.guided_grammar or None),
        }
        return [ReplyFormat(name, o) for name, o in stated.items() if o and o.value is not None]

    @model_validator(mode="after")
    def _one_constraint(self) -> Self:
        if len(names := [form.field for form in self._formats()]) > 1:
            problem = f"a reply takes one constraint, so remove it or '{names[0]}'"
            raise invalid_at(problem, names[1])
        return self


class OutputFields(OtherOutputs):
    response_format: ResponseFormat | None = None

    def _formats(self) -> list[ReplyFormat]:
        if not (self.response_format and (output := self.response_format.output())):
            return super()._formats()
        wrapper = self.response_format.json_schema
        description = wrapper.description if wrapper else None
        own = ReplyFormat(
            "response_format", output, description, "response_format.json_schema.description"
        )
        return [own, *super()._formats()]
