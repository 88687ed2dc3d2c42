"""The fields that chat, completions and responses share."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from constraints.specs import Output
from engines.errors import contradiction
from engines.options import TruncationMode
from engines.prompts.conversation import (
    ANY_OBJECT,
    Conversation,
    Message,
    ReplyFormat,
    TemplateOptions,
    Truncation,
    Wording,
)
from engines.prompts.tools import ToolSet
from server.apis.openai import unbuilt
from server.core.context import RequestContext
from server.core.decoding import Decoding
from server.core.samplers import Repetition, Samplers
from server.core.validation import Alias, Count, Integer, Many, WireModel, invalid_at
from server.core.values import Amount, Schema, ThinkingFields

Choices = Annotated[list[str], Field(min_length=1, fail_fast=True)]
Bias = Annotated[float, Field(ge=-100, le=100)]

_LIMITS = {"max_tokens", "max_completion_tokens", "n_predict"}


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


class Grammar(WireModel):
    """For the input of a tool that takes text."""

    syntax: Literal["lark", "regex"]
    definition: str

    def output(self) -> Output:
        return Output("grammar" if self.syntax == "lark" else "regex", self.definition)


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


def _not_zero(limit: int) -> int:
    if not limit:
        raise ValueError("it must be at least 1, or -1 for no limit")
    return limit


TokenLimit = Annotated[
    Integer, Field(ge=-1, json_schema_extra={"not": {"const": 0}}), AfterValidator(_not_zero)
]


def smallest_limit(*limits: int | None) -> int | None:
    return min((limit for limit in limits if limit is not None and limit >= 0), default=None)


class StreamOptions(WireModel):
    unbuilt = unbuilt.STREAM_OPTION_FIELDS

    include_usage: bool = False


class SamplingFields(Samplers):
    harmless = frozenset(
        {
            "metadata",
            "prompt_cache_key",
            "prompt_cache_options",
            "prompt_cache_retention",
            "safety_identifier",
            "service_tier",
            "store",
            "user",
        }
    )

    model: str | None = None
    n: Count = 1
    stop_token_ids: Many[Integer] = []
    min_tokens: Amount = 0
    ignore_eos: bool = False
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    repetition_penalty: Repetition | None = None
    logit_bias: dict[str, Bias] = Field({}, fail_fast=True)

    @model_validator(mode="after")
    def _penalties_agree(self) -> Self:
        own, other = self.repetition_penalty, self.repeat_penalty
        if other not in (None, 1) and own not in (None, other):
            problem = "it means the same as 'repetition_penalty', so remove one"
            raise invalid_at(problem, "repeat_penalty")
        return self

    def decoding(self, limit: int | None, top_logprobs: int | None) -> Decoding:
        return Decoding(
            {name: value for name, value in self.sampling().items() if name != "logit_bias"},
            limit,
            self.stop,
            top_logprobs=top_logprobs,
            choices=self.n,
            logit_bias=self.logit_bias,
            stop_token_ids=self.stop_token_ids,
            min_tokens=self.min_tokens,
            ignore_eos=self.ignore_eos,
            states_limit=bool(self.model_fields_set & _LIMITS),
            sampling_fields=self.sampling_fields(),
        )


def _as_mode(given: Any) -> Any:
    return ("auto" if given else "disabled") if isinstance(given, bool) else given


class TruncationFields(WireModel):
    aliases = {"truncate": Alias("truncation")}

    truncation: Annotated[
        TruncationMode | None, BeforeValidator(_as_mode, TruncationMode | bool)
    ] = None
    truncate_prompt_tokens: TokenLimit | None = None

    @model_validator(mode="after")
    def _a_limit_turns_it_on(self) -> Self:
        if self.truncate_prompt_tokens:
            if self.truncation == "disabled":
                raise contradiction("truncate_prompt_tokens", "truncation")
            self.truncation = "auto"
        return self

    @property
    def most_tokens(self) -> int | None:
        return smallest_limit(self.truncate_prompt_tokens)


WORDING = Wording(too_long="Shorten it, or set 'truncation' to 'auto' to drop old turns.")


class Prompting(OtherOutputs, ThinkingFields, TruncationFields):
    model: str | None = None
    parallel_tool_calls: bool = True
    schema_in_prompt: bool | Literal["auto"] | None = None
    chat_template: str = ""
    max_tokens: TokenLimit | None = None
    max_completion_tokens: TokenLimit | None = None
    n_predict: TokenLimit | None = None

    @property
    def reply_limit(self) -> int | None:
        return smallest_limit(self.max_tokens, self.max_completion_tokens, self.n_predict)

    async def served(self, request: RequestContext) -> str:
        """The model's name. Its entry decides on truncation, where the request does not."""
        name = await request.model_name(self.model)
        self.truncation = self.truncation or request.registry.entry(name).spec.truncation
        return name

    def _conversation_of(self, messages: Sequence[Message], tools: ToolSet) -> Conversation:
        wanted, truncation = self.format(), Truncation(None, self.reply_limit, self.most_tokens)
        return Conversation(
            messages,
            tools,
            wanted and replace(wanted, in_prompt=self.schema_in_prompt),
            self.stated_thinking(),
            template_options=TemplateOptions(self.chat_template or None, self.chat_template_kwargs),
            truncation=truncation if self.truncation == "auto" else None,
            wording=WORDING,
        )
