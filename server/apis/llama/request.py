"""The fields that /completion and /infill share."""

import math
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from constraints.specs import Output
from engines.prompts.conversation import ReplyFormat
from engines.sampling_params import ORDER, SamplerName
from server.core.decoding import Decoding
from server.core.samplers import Samplers
from server.core.timings import TimingFields
from server.core.validation import Alias, Count, Integer, Json, Many, invalid_at, unbuilt_fields
from server.core.values import Amount, Schema

RANDOM_SEED = 2**32 - 1
_MOST_BIAS, _BIASED_CHARACTERS = 10**6, 256
_MOST_FIELDS = 256
_USE_CHAT = "Use /v1/chat/completions."

Bias = tuple[int | str, float]


def _as_bias(given: Any) -> Bias:
    match given:
        case [int() | str() as token, False] if len(str(token)) <= _BIASED_CHARACTERS:
            return token, -math.inf
        case [int() | str() as token, int() | float() as bias] if (
            len(str(token)) <= _BIASED_CHARACTERS and bias is not True and abs(bias) <= _MOST_BIAS
        ):
            return token, bias
    raise ValueError(
        f"it must be a token id or a text of up to {_BIASED_CHARACTERS} characters, "
        f"with false or a number from -{_MOST_BIAS} to {_MOST_BIAS}"
    )


def _as_pairs(given: Any) -> Any:
    if not isinstance(given, dict):
        return given
    return [[int(k) if k.isdecimal() and len(k) < 10 else k, bias] for k, bias in given.items()]


Biases = Annotated[
    Many[Annotated[Any, BeforeValidator(_as_bias)]],
    BeforeValidator(_as_pairs, list[tuple[int | str, float | bool]] | dict[str, float | bool]),
]


class Generating(Samplers, TimingFields):
    # The cache is automatic, and a reply ends with the context, so no tokens are discarded.
    harmless = frozenset(
        {"cache_prompt", "id_slot", "n_cache_reuse", "n_keep", "n_discard", "adaptive_decay"}
    )
    unbuilt = {
        **unbuilt_fields("tfs_z", 1),
        **unbuilt_fields("lora", [], {}, remedy="Set 'adapter' in the model's entry."),
        **unbuilt_fields("grammar_lazy", False),
        **unbuilt_fields("grammar_triggers preserved_tokens", []),
        **unbuilt_fields("image_data", [], remedy=_USE_CHAT),
    }
    aliases = {
        "max_tokens": Alias("n_predict"),
        "max_completion_tokens": Alias("n_predict"),
        "n": Alias("n_cmpl"),
        "repetition_penalty": Alias("repeat_penalty"),
    }

    model: str | None = None
    temperature: Annotated[float, Field(le=100)] | None = None
    n_predict: Annotated[Integer, Field(ge=-1)] = -1
    n_cmpl: Count = 1
    n_indent: Amount = 0
    t_max_predict_ms: Annotated[float, Field(ge=-1)] = 0
    ignore_eos: bool = False
    logit_bias: Biases = []
    grammar: str = ""
    json_schema: Schema = None
    n_probs: Amount = 0
    post_sampling_probs: bool = False
    return_tokens: bool = False
    response_fields: Annotated[Many[str], Field(max_length=_MOST_FIELDS)] = []

    @model_validator(mode="after")
    def _ends_in_one_way(self) -> Self:
        if self.grammar and self.json_schema is not None:
            raise invalid_at(
                "a reply takes one constraint, so remove it or 'json_schema'", "grammar"
            )
        return self

    def sampling(self) -> Json:
        stated = super().sampling()
        del stated["logit_bias"]
        if self.temperature is not None:
            stated["temperature"] = max(0, self.temperature)
        if self.seed == RANDOM_SEED:
            stated["seed"] = None
        if self.samplers == []:
            stated["samplers"] = ()
        return stated | {"ranks_candidates": self.post_sampling_probs and self.n_probs > 0}

    def decoding(self, order: tuple[SamplerName, ...] = ORDER) -> Decoding:
        return Decoding(
            self.sampling_as_in_llama_cpp(),
            self.n_predict if self.n_predict >= 0 else None,
            self.stop,
            top_logprobs=self.n_probs or None,
            choices=self.n_cmpl,
            ignore_eos=self.ignore_eos,
            sampling_fields=self.sampling_fields(),
            states_limit="n_predict" in self.model_fields_set,
            usual_order=order,
            added_biases=self.logit_bias,
            bans_end=self.ignore_eos,
            lists_tokens=True,
        )

    def format(self) -> ReplyFormat | None:
        if self.json_schema is not None:
            return ReplyFormat("json_schema", Output("json", self.json_schema))
        return ReplyFormat("grammar", Output("grammar", self.grammar)) if self.grammar else None
