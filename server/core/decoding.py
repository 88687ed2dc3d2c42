"""How a reply's tokens are picked, and where it ends."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from constraints.form import Form
from engines.errors import invalid_value
from engines.loading.model import LoadedModel
from engines.types import GenerationRequest

_MOST_CHARACTERS_A_TOKEN = 8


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

    def generation(self, model: LoadedModel, form: Form) -> GenerationRequest:
        """With no prompt yet."""
        limit = self.max_tokens
        for name in ("min_tokens", "ignore_eos"):
            if getattr(self, name) and form.decides_the_end:
                problem = "a schema, a grammar or a tool's call ends by itself. Remove one of them."
                raise invalid_value(name, problem)
        if limit is not None and self.min_tokens > limit:
            raise invalid_value("min_tokens", f"it is past the reply's limit of {limit} tokens.")
        biases = {_token_id(k, "logit_bias", model): bias for k, bias in self.logit_bias.items()}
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
            replace(model.default_sampling, **self.sampling, logit_bias=biases),
            limit,
            tuple(filter(None, stops)),
            form,
            self.top_logprobs,
            self.choices,
            self._predicted(model),
            stop_ids=frozenset(stop_ids),
            min_tokens=self.min_tokens,
            ignores_end=self.ignore_eos,
        )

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
