"""A prompt without a template, as the ids that the model reads: a text, or one with a gap."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import TypeVar

from constraints.healing import Healing, loose_end
from engines.errors import ContextLengthError, RequestError, invalid_value
from engines.loading.model import LoadedModel
from engines.types import GenerationRequest
from server.core.decoding import token_count
from tokenizers_ext.infill import Infill

T = TypeVar("T")


@dataclass(frozen=True)
class File:
    field: str
    name: str
    text: str


@dataclass(frozen=True)
class Gap:
    """A place in a file, with text after it."""

    field: str
    suffix: str
    files: Sequence[File] = ()
    """Others of its project, the least important first."""


@dataclass(frozen=True)
class TextPrompt:
    """A text to go on with. It gets no template."""

    field: str
    text: str | Sequence[int | str]
    """In a list, token ids stand as they are. It has no gap."""
    gap: Gap | None = None
    adds_special_tokens: bool = True


@dataclass(frozen=True)
class EncodedPrompt:
    generation: GenerationRequest
    text: str
    added: int = 0
    """How many tokens in front of a plain text are not in it."""
    dropped_files: Sequence[str] = ()


def encode_prompt(
    prompt: TextPrompt, shared: GenerationRequest, model: LoadedModel
) -> EncodedPrompt:
    """`shared` is all but the prompt. May take long, so run it off the event loop."""
    tokenizer, text = model.text.tokenizer, prompt.text
    parts = [text] if isinstance(text, str) else text
    size = sum(len(part) for part in parts if isinstance(part, str))
    size += len(prompt.gap.suffix if prompt.gap else "")
    if size > (longest := _longest(shared, model)) * tokenizer.longest_token:
        raise ContextLengthError(longest + 1, model.text.context, prompt.field, exact=False)
    if prompt.gap:
        return _with_gap(prompt, shared, model)
    ids = [id_ for p in parts for id_ in (tokenizer.encode(p) if isinstance(p, str) else [p])]
    adds_opening = prompt.adds_special_tokens and isinstance(parts[0], str)
    opening = list(tokenizer.opening) if adds_opening else []
    opening = [] if ids[: len(opening)] == opening else opening
    if not (ids or opening):  # A text starts where another has ended.
        opening = [min(model.vocabulary.end_ids) if tokenizer.bos_id is None else tokenizer.bos_id]
    generation, count = _with_ids(shared, opening + ids, prompt.field, model), token_count(model)
    if not isinstance(text, str):
        if not all(0 <= id_ < count for id_ in ids):
            raise invalid_value(prompt.field, f"this model's token ids go from 0 to {count - 1}.")
        text = tokenizer.decode(ids)
    return EncodedPrompt(generation, text, len(opening))


def started_ahead(replies: Iterator[T], model: LoadedModel, choices: int) -> Iterator[T]:
    """For several prompts: starts the first few now, and another as each is done with."""
    # Enough to fill the batches, and few enough that other requests get their turn.
    started = deque(islice(replies, math.ceil(2 * model.text.spec.max_sequences / choices)))

    def in_turn() -> Iterator[T]:
        while started:
            yield started.popleft()
            started.extend(islice(replies, 1))

    return in_turn()


def _longest(shared: GenerationRequest, model: LoadedModel) -> int:
    return model.text.context - (shared.max_tokens != 0)


def _with_ids(
    shared: GenerationRequest, ids: Sequence[int], field: str, model: LoadedModel
) -> GenerationRequest:
    if len(ids) > _longest(shared, model):
        raise ContextLengthError(len(ids), model.text.context, field)
    return replace(shared, prompt=tuple(ids))


def _with_gap(prompt: TextPrompt, shared: GenerationRequest, model: LoadedModel) -> EncodedPrompt:
    text, gap = prompt.text, prompt.gap
    assert gap and isinstance(text, str)
    if not (infill := Infill.of(model.text.tokenizer, model.text.encode_text)):
        message = (
            f"{model.text.spec.name} cannot fill in the middle: its tokenizer has no tokens that "
            "mark a prefix and a suffix. Use a model for code, such as Qwen2.5-Coder."
        )
        raise RequestError("unsupported_parameter", message, gap.field)
    prefix = infill.prefix_ids(text)
    if not shared.form.constraint:  # A constraint says itself how the reply begins.
        prefix, shared = _healed(prefix, shared, model, infill)
    around = infill.around(prefix, gap.suffix)
    opening = model.text.tokenizer.opening if prompt.adds_special_tokens else ()
    context = model.text.context
    # No less for a short reply: an editor warms the cache with the same files, and writes nothing.
    reply_room = min(max(shared.max_tokens or 0, context // 8), context // 2)
    room = context - reply_room - len(opening) - len(around)
    files, kept = infill.files([(file.name, file.text) for file in gap.files], room)
    if not shared.ignores_end:
        ends = {id_ for id_ in infill.end_ids if id_ < model.vocabulary.size}
        shared = replace(shared, stop_ids=shared.stop_ids | ends)
    generation = _with_ids(shared, [*opening, *files, *around], prompt.field, model)
    dropped = [file.field for file in gap.files[: len(gap.files) - kept]]
    return EncodedPrompt(generation, text, 0, dropped)


def _healed(
    prefix: list[int], shared: GenerationRequest, model: LoadedModel, infill: Infill
) -> tuple[list[int], GenerationRequest]:
    """The cursor may stand inside a token. The model then writes that token from its start."""
    pieces = model.compiler.pieces
    controls = pieces.tokenizer.special_ids | infill.end_ids
    if not (count := loose_end(prefix, pieces, controls)):
        return prefix, shared
    text = b"".join(pieces.bytes[id_] for id_ in prefix[-count:])
    form = replace(shared.form, constraint=Healing(text, pieces, controls), repeated=text)
    return prefix[:-count], replace(shared, form=form)
