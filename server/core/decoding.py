"""How a reply is written: how its tokens are picked, what form it keeps to, and where it ends."""

import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from constraints.channels import CLOSING, Channels, InChannels
from constraints.errors import ConstraintError
from constraints.form import Form
from constraints.specs import Tools
from constraints.thinking import Markers, ThinkingConstraint, Thoughts
from engines.errors import RequestError, invalid_value
from engines.loading.model import LoadedModel
from engines.prompts.conversation import Conversation, ReplyFormat
from engines.prompts.prompt import Prompt
from engines.prompts.tools import ToolSet
from engines.sampling_params import ORDER, SamplerName
from engines.types import GenerationRequest

_MOST_CHARACTERS_A_TOKEN = 8
_THINKING_TOKENS = {"none": 0, "minimal": 128, "low": 512, "medium": 2048, "high": 8192}


@dataclass(frozen=True)
class Decoding:
    sampling: Mapping[str, Any] = field(default_factory=dict)
    """Fields of `Sampling` that replace the model's defaults."""
    max_tokens: int | None = None
    """With 0, the prompt is only read into the cache."""
    stops: Sequence[str] = ()
    stops_field: str = "stop"
    top_logprobs: int | None = None
    choices: int = 1
    logit_bias: Mapping[str, float] = field(default_factory=dict)
    stop_token_ids: Sequence[int] = ()
    min_tokens: int = 0
    ignore_eos: bool = False
    prediction: str | None = None
    sampling_fields: Mapping[str, str] = field(default_factory=dict)
    """The request's own names for those in `sampling`, where they differ."""
    states_limit: bool = False
    """Then None is no limit, and does not leave it to the model."""
    usual_order: tuple[SamplerName, ...] = ORDER
    """Where neither the request nor the model's entry has one."""
    added_biases: Sequence[tuple[int | str, float]] = ()
    """Each is for an id, or for every token of a text. They add up."""
    bans_end: bool = False
    lists_tokens: bool = False

    def generation(self, model: LoadedModel, form: Form) -> GenerationRequest:
        """With no prompt yet."""
        limit = self.max_tokens
        for name in ("min_tokens", "ignore_eos"):
            if getattr(self, name) and form.decides_the_end:
                problem = "a schema, a grammar or a tool's call ends by itself. Remove one of them."
                raise invalid_value(name, problem)
        if limit is not None and self.min_tokens > limit:
            raise invalid_value("min_tokens", f"it is past the reply's limit of {limit} tokens.")
        sampling = replace(model.default_sampling, **self.sampling, logit_bias=self._biases(model))
        if sampling.samplers is None:
            sampling = replace(sampling, samplers=self.usual_order)
        stops = self.stops
        stop_ids = {_token_id(str(i), "stop_token_ids", model) for i in self.stop_token_ids}
        if not (stops or form.decides_the_end or self.ignore_eos):
            # A special token shows no text that could match.
            tokenizer = model.text.tokenizer
            ids = {own: tokenizer.token_to_id(own) for own in model.text.stops}
            stops = [own for own, id_ in ids.items() if id_ not in tokenizer.special_ids]
            stop_ids |= tokenizer.special_ids.intersection(ids.values())
        return GenerationRequest(
            (),
            sampling,
            limit,
            tuple(filter(None, stops)),
            form,
            self.top_logprobs,
            self.choices,
            self._predicted(model),
            stop_ids=frozenset(stop_ids),
            min_tokens=self.min_tokens,
            ignores_end=self.ignore_eos,
            lists_tokens=self.lists_tokens,
        )

    def overruled(self, generation: GenerationRequest) -> list[str]:
        """The fields that turn on a sampler which mirostat, or the list of samplers, leaves out."""
        names = (name for name in generation.sampling.overruled if name in self.sampling)
        return [self.sampling_fields.get(name, name) for name in names]

    def _biases(self, model: LoadedModel) -> dict[int, float]:
        biases = {_token_id(k, "logit_bias", model): bias for k, bias in self.logit_bias.items()}
        for own, bias in self.added_biases:
            for token in model.text.encode_text(own) if isinstance(own, str) else [own]:
                id_ = _token_id(str(token), "logit_bias", model)
                biases[id_] = biases.get(id_, 0) + bias
        return biases | dict.fromkeys(model.vocabulary.end_ids if self.bans_end else (), -math.inf)

    def _predicted(self, model: LoadedModel) -> tuple[int, ...]:
        if not (self.prediction and model.engine.drafts):
            return ()
        # No reply gets further than this, and more would be slow to tokenize.
        within_reach = self.prediction[: model.text.context * _MOST_CHARACTERS_A_TOKEN]
        return tuple(model.text.tokenizer.encode(within_reach))


def token_count(model: LoadedModel) -> int:
    return min(len(model.text.tokenizer.token_bytes), model.vocabulary.size)


def _token_id(key: str, field: str, model: LoadedModel) -> int:
    count = token_count(model)
    if not (key.isdecimal() and len(key) < 10 and int(key) < count):
        problem = f"{key[:40]!r} is no token id of this model. Use ids from 0 to {count - 1}."
        raise invalid_value(field, problem)
    return int(key)


def make_form(prompt: Prompt, max_tokens: int | None, model: LoadedModel, owner: str) -> Form:
    """May take seconds."""
    asked = prompt.conversation
    if asked.continued_by and asked.format:
        problem = "a constraint covers a whole message, so remove it or the message's beginning."
        raise invalid_value(asked.continued_by, problem)
    form = _compiled(asked.format, asked.tools, model, owner)
    if asked.continued_by:
        form = replace(form, keeps_leading_space=True)
    return _after_thoughts(form, prompt, max_tokens, model)


def text_form(wanted: ReplyFormat | None, model: LoadedModel, owner: str) -> Form:
    """May take seconds."""
    return replace(_compiled(wanted, ToolSet(), model, owner), keeps_leading_space=True)


def with_thinking_budget(
    generation: GenerationRequest, budget: int, model: LoadedModel
) -> GenerationRequest | None:
    """For a text without a template, whose thoughts stay a part of it. None with no markers."""
    tokenizer, source = model.text.tokenizer, model.text.templates.default_source
    if not (markers := Markers.of(tokenizer, source)):
        return None
    text, thoughts = tokenizer.decode(generation.prompt), Thoughts.after(generation.prompt, markers)
    if text.rfind(markers.opener) > text.rfind(markers.closer):
        thoughts = Thoughts(markers, "thinking")
    logits = model.vocabulary.size, model.vocabulary.end_ids
    constraint = ThinkingConstraint(thoughts, None, budget, *logits)
    return replace(generation, form=replace(generation.form, constraint=constraint))


def _compiled(wanted: ReplyFormat | None, tools: ToolSet, model: LoadedModel, owner: str) -> Form:
    try:
        return model.compiler.compile(wanted.output if wanted else None, _tools(tools), owner)
    except ConstraintError as error:
        raise _refusal(error, wanted, tools) from error


def loosened(form: Form, wanted: ReplyFormat | None, tools: ToolSet) -> Iterator[str]:
    for tool, pointer in form.unknown:
        yield _field_of(tool, wanted, tools) + pointer.replace("/", ".")


def _after_thoughts(form: Form, prompt: Prompt, max_tokens: int | None, model: LoadedModel) -> Form:
    tokenizer, source, context = model.text.tokenizer, prompt.template.source, model.text.context
    asked, logits = prompt.conversation, (model.vocabulary.size, model.vocabulary.end_ids)
    tools = _tools(asked.tools)

    def budget(closing: str) -> int | None:
        if (wanted := _thinking_tokens(asked, model.default_sampling.reasoning_budget)) is None:
            return None
        room = min(max_tokens or context, context - len(prompt.ids))
        return min(wanted, max(0, room * 3 // 4 - len(tokenizer.encode(closing))))

    if channels := Channels.after(prompt.ids, tokenizer, source, tools):
        in_channels = InChannels(channels, form.constraint, budget(CLOSING), *logits)
        return replace(form, constraint=in_channels, thoughts=channels)
    if not (markers := Markers.of(tokenizer, source, tools)):
        return form
    thoughts = Thoughts.after(prompt.ids, markers)
    if asked.continued_by and thoughts.stage == "may start":
        return form
    thinking = ThinkingConstraint(
        thoughts, form.constraint, budget(f"{markers.closer}\n\n"), *logits
    )
    return replace(form, constraint=thinking, thoughts=thoughts)


def _thinking_tokens(asked: Conversation, usual: int) -> int | None:
    thinking = asked.thinking
    if thinking and thinking.budget is not None:
        return thinking.budget
    if not (thinking and thinking.effort):
        return usual if usual >= 0 else None
    return _THINKING_TOKENS.get(thinking.effort, sys.maxsize)


def _tools(tools: ToolSet) -> Tools | None:
    if not (tools.offered and tools.format):
        return None
    parallel = tools.choice.parallel and tools.choice.mode != "one"
    return Tools(tools.format, tools.callable, tools.choice.is_forced, parallel)


def _field_of(tool: str | None, wanted: ReplyFormat | None, tools: ToolSet) -> str:
    """Where a tool's schema stands, or for None the reply's."""
    if tool is not None:
        return tools.offered[tool].schema_field
    return wanted.field if wanted else tools.field


def _refusal(error: ConstraintError, wanted: ReplyFormat | None, tools: ToolSet) -> RequestError:
    if error.tool is not None:
        noun = "grammar" if tools.offered[error.tool].takes_text else "schema"
    else:
        noun = wanted.output.kind if wanted and wanted.output.kind != "json" else "schema"
    whose = "" if error.tool is None else f" of the tool {error.tool!r}"
    problem = f"The {noun}{whose} cannot be enforced: {str(error)[:600]}."
    field = _field_of(error.tool, wanted, tools)
    return RequestError(f"invalid_{noun}", f"{problem} Correct or remove that part.", field)
