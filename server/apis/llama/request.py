"""The request's wire type, and the gap that it stands for."""

from collections.abc import Iterator
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from constraints.specs import Output
from engines.prompts.conversation import Format
from server.core.decoding import Decoding
from server.core.passage import File, Gap, Passage
from server.core.values import Amount, Samplers, Schema
from server.http.wire import Integer, Many, WireModel, invalid_at, unbuilt_fields

# In the order that we apply them, each with the values that turn it off.
_SAMPLERS: dict[str, dict[str, Any]] = {
    "penalties": {"repetition_penalty": 1, "presence_penalty": 0, "frequency_penalty": 0},
    "temperature": {"temperature": 1},
    "top_k": {"top_k": 0},
    "top_p": {"top_p": 1},
    "min_p": {"min_p": 0},
}


class Extra(WireModel):
    harmless = frozenset({"time"})

    filename: str = "file"
    text: str


class InfillRequest(Samplers):
    harmless = frozenset({"cache_prompt", "id_slot", "n_cache_reuse"})  # The cache is automatic.
    unbuilt = {
        **unbuilt_fields("n_cmpl n typical_p tfs_z", 1),
        **unbuilt_fields(
            "n_probs mirostat dry_multiplier xtc_probability dynatemp_range min_keep", 0
        ),
        **unbuilt_fields("top_n_sigma", -1),
        **unbuilt_fields("logit_bias lora", [], {}),
        **unbuilt_fields("return_tokens timings_per_token post_sampling_probs grammar_lazy", False),
        **unbuilt_fields("max_tokens", remedy="Use 'n_predict'."),
    }

    model: str | None = None
    input_prefix: str
    input_suffix: str
    input_extra: Many[Extra] = []
    prompt: str = ""
    """The start of the cursor's line, after `input_prefix`."""
    n_predict: Annotated[Integer, Field(ge=-1)] = -1
    n_indent: Amount = 0
    t_max_predict_ms: Annotated[float, Field(ge=-1)] = 0
    samplers: Many[str] | None = None
    ignore_eos: bool = False
    grammar: str = ""
    json_schema: Schema = None
    response_fields: Many[str] = []
    stream: bool = False

    @model_validator(mode="after")
    def _ends_in_one_way(self) -> Self:
        if self.grammar and self.json_schema is not None:
            raise invalid_at(
                "a reply takes one constraint, so remove it or 'json_schema'", "grammar"
            )
        return self

    def unknown_fields(self, prefix: str = "") -> Iterator[str]:
        yield from super().unknown_fields(prefix)
        if self.samplers and self.samplers != [name for name in _SAMPLERS if name in self.samplers]:
            yield "samplers"

    def passage(self) -> Passage:
        files = [
            File(f"input_extra[{n}]", e.filename, e.text) for n, e in enumerate(self.input_extra)
        ]
        gap = Gap("input_suffix", self.input_suffix, files)
        return Passage("input_prefix", self.input_prefix + self.prompt, gap)

    def decoding(self) -> Decoding:
        sampling = self.sampling_as_in_llama_cpp()
        for name in () if self.samplers is None else _SAMPLERS.keys() - self.samplers:
            sampling |= _SAMPLERS[name]
        limit = self.n_predict if self.n_predict >= 0 else None
        return Decoding(sampling, limit, self.stop, ignore_eos=self.ignore_eos)

    def format(self) -> Format | None:
        if self.json_schema is not None:
            return Format("json_schema", Output("json", self.json_schema))
        return Format("grammar", Output("grammar", self.grammar)) if self.grammar else None
