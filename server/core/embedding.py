"""Texts to vectors, for every dialect."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from engines.embedding.embedder import Embedder, Vectors
from engines.errors import RequestError, invalid_value
from engines.types import EncoderText
from server.core.context import RequestContext
from server.core.limits import check_limit


@dataclass(frozen=True)
class Inputs:
    texts: Sequence[str]
    field_of: Callable[[int], str]
    may_cut: bool
    how_to_cut: str
    """What a caller would do to allow that."""
    dimensions: int | None = None
    most_tokens: int | None = None


@dataclass(frozen=True)
class Embedded:
    vectors: Vectors
    tokens: int
    cut: list[int]
    """The indices of the texts that were too long."""


async def embed(request: RequestContext, name: str, inputs: Inputs) -> Embedded:
    check_limit("input", len(inputs.texts), "max_inputs", request.settings)
    model = await request.model_for("embedding", name)
    assert isinstance(model, Embedder)
    sizes = sorted({model.size, *(size for size in model.recipe.dimensions if size < model.size)})
    if inputs.dimensions not in (None, *sizes):
        remedy = "If it was trained for others, list them under embedding.dimensions in its entry"
        raise invalid_value("dimensions", f"this model has {', '.join(map(str, sizes))}. {remedy}.")
    texts, cut = await request.off_loop(_tokens, inputs, model)
    request.record.read(tokens := sum(len(text.ids) for text in texts))
    return Embedded(await model.embed(texts, inputs.dimensions), tokens, cut)


def _tokens(inputs: Inputs, model: Embedder) -> tuple[list[EncoderText], list[int]]:
    texts, cut, context = [], [], min(model.text.context, inputs.most_tokens or model.text.context)
    if context <= len(model.text.tokenizer.opening) + len(model.text.tokenizer.closing):
        raise invalid_value("truncate_prompt_tokens", "it leaves no room for a text. Raise it.")
    for index, whole in enumerate(model.tokens_of(inputs.texts)):
        if not (tokens := whole):
            raise invalid_value(inputs.field_of(index), "it has no tokens. Leave it out.")
        if len(tokens) > context:
            if not inputs.may_cut:
                message = (
                    f"This model's maximum context length is {context} tokens. However, "
                    f"{inputs.field_of(index)} has at least {len(tokens)}. "
                    f"Split it, or {inputs.how_to_cut} to cut it."
                )
                raise RequestError("context_length_exceeded", message, inputs.field_of(index))
            tokens = model.truncated(tokens, context)
            cut.append(index)
        texts.append(EncoderText(tokens))
    return texts, cut
