"""A model's draft model: what it must be, and what it adds to the plan."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from engines.errors import EngineError, LoadError
from engines.generation.draft_model import DRAFT_CONTEXT
from engines.loading.failures import explained
from engines.options import ModelSpec
from tokenizers_ext.token_bytes import display
from tokenizers_ext.tokenizer import Tokenizer


def as_draft(spec: ModelSpec) -> ModelSpec | None:
    """The draft of `spec`, with no more cache than it uses."""
    if not (spec.draft and spec.drafting):
        return None
    name = f"{spec.draft.name} as a draft"
    return replace(
        spec.draft,
        name=name,
        context=DRAFT_CONTEXT,
        max_sequences=1,
        threads=spec.threads,
        images=False,
    )


@contextmanager
def blamed_on(draft: ModelSpec) -> Iterator[None]:
    """So that the large model's engine is not taken for the one that failed."""
    try:
        with explained(draft.name, "use"):
            yield
    except EngineError as error:
        raise LoadError(f"{error} Or remove `draft`") from error


def check_same_tokens(own: Tokenizer, draft: Tokenizer) -> None:
    """Relatives differ in their added tokens, which costs no more than a few guesses."""
    added = own.added.keys() | draft.added.keys()
    for id_, (ours, theirs) in enumerate(zip(own.token_bytes, draft.token_bytes, strict=False)):
        if ours != theirs and ours and theirs and id_ not in added:
            raise LoadError(
                f"its token {id_} is {display(theirs)!r}, where the model's is {display(ours)!r}. "
                "Name a smaller model with the same tokenizer"
            )
