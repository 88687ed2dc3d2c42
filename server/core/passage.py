"""A passage, as the ids that the model reads: a plain text, or one with a gap to fill."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from constraints.healing import Healing, loose_end
from engines.errors import ContextLengthError, RequestError
from engines.loading.model import LoadedModel
from engines.types import GenerationRequest
from tokenizers_ext.infill import Infill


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
class Passage:
    """A text to go on with. It gets no template."""

    field: str
    text: str
    gap: Gap | None = None
    adds_special_tokens: bool = True


@dataclass(frozen=True)
class Opening:
    generation: GenerationRequest
    added: int = 0
    """How many tokens in front of a plain text are not in it."""
    dropped_files: Sequence[str] = ()


def open_passage(passage: Passage, shared: GenerationRequest, model: LoadedModel) -> Opening:
    """`shared` is all but the prompt. May take long, so run it off the event loop."""
    tokenizer = model.text.tokenizer
    size = len(passage.text) + len(passage.gap.suffix if passage.gap else "")
    if size > (longest := longest_prompt(shared, model)) * tokenizer.longest_token:
        raise ContextLengthError(longest + 1, model.text.context, passage.field, exact=False)
    if passage.gap:
        return _with_gap(passage, passage.gap, shared, model)
    ids = tokenizer.encode(passage.text)
    opening = list(tokenizer.opening) if passage.adds_special_tokens else []
    opening = [] if ids[: len(opening)] == opening else opening
    if not (ids or opening):  # A text starts where another has ended.
        opening = [min(model.vocabulary.end_ids) if tokenizer.bos_id is None else tokenizer.bos_id]
    return Opening(with_prompt(shared, opening + ids, passage.field, model), len(opening))


def longest_prompt(shared: GenerationRequest, model: LoadedModel) -> int:
    return model.text.context - (shared.max_tokens != 0)


def with_prompt(
    shared: GenerationRequest, ids: Sequence[int], field: str, model: LoadedModel
) -> GenerationRequest:
    if len(ids) > longest_prompt(shared, model):
        raise ContextLengthError(len(ids), model.text.context, field)
    return replace(shared, prompt=tuple(ids))


def _with_gap(passage: Passage, gap: Gap, shared: GenerationRequest, model: LoadedModel) -> Opening:
    if not (infill := Infill.of(model.text.tokenizer, model.text.prompter.encode_text)):
        message = (
            f"{model.text.spec.name} cannot fill in the middle: its tokenizer has no tokens that "
            "mark a prefix and a suffix. Use a model for code, such as Qwen2.5-Coder."
        )
        raise RequestError("unsupported_parameter", message, gap.field)
    prefix = infill.prefix_ids(passage.text)
    if not shared.form.constraint:  # A constraint says itself how the reply begins.
        prefix, shared = _healed(prefix, shared, model, infill)
    around = infill.around(prefix, gap.suffix)
    opening = model.text.tokenizer.opening if passage.adds_special_tokens else ()
    context = model.text.context
    # No less for a short reply: an editor warms the cache with the same files, and writes nothing.
    reply_room = min(max(shared.max_tokens or 0, context // 8), context // 2)
    room = context - reply_room - len(opening) - len(around)
    files, kept = infill.files([(file.name, file.text) for file in gap.files], room)
    if not shared.ignores_end:
        ends = {id_ for id_ in infill.end_ids if id_ < model.vocabulary.size}
        shared = replace(shared, stop_ids=shared.stop_ids | ends)
    generation = with_prompt(shared, [*opening, *files, *around], passage.field, model)
    return Opening(generation, 0, [file.field for file in gap.files[: len(gap.files) - kept]])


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
