"""tokenizer.json."""

import json
from typing import Any

import tokenizers
from pydantic import BaseModel
from tokenizers import normalizers, pre_tokenizers

from tokenizers_ext.errors import UnsupportedTokenizerError
from tokenizers_ext.formats.types import Converted
from tokenizers_ext.settings import Settings, StatedToken

_TYPES = ("BPE", "Unigram", "WordPiece")


class _Added(StatedToken, frozen=True):
    id: int


class _Model(BaseModel):
    type: str | None = None  # Older files leave it out.
    unk_token: str | None = None
    unk_id: int | None = None


class Outline(BaseModel):
    """All but the vocabulary and the merges."""

    model: _Model
    added_tokens: list[_Added] = []
    pre_tokenizer: dict[str, Any] | None = None


def read_native(data: bytes, settings: Settings) -> Converted:
    outline = Outline.model_validate_json(data)
    model = outline.model
    if model.type not in (None, *_TYPES):
        raise UnsupportedTokenizerError(
            f"its tokenizer is of the type {model.type}, and only {', '.join(_TYPES)} are read"
        )
    backend = tokenizers.Tokenizer.from_buffer(data)
    backend.no_truncation()
    backend.no_padding()
    if isinstance(backend.model, tokenizers.models.BPE):
        backend.model.dropout = None  # For training only.
    set_prefix_space(backend, settings)
    unknown = model.unk_token if model.unk_id is None else backend.id_to_token(model.unk_id)
    added = {token.id: StatedToken(**dict(token)) for token in outline.added_tokens}
    return Converted(backend, added, {"unk_token": unknown} if unknown else {})


def set_prefix_space(backend: tokenizers.Tokenizer, settings: Settings) -> None:
    """With `legacy`, SentencePiece's ▁ also starts the text after each special token."""
    if settings.add_prefix_space is False:
        scheme = "never"
    elif settings.legacy is not None:
        scheme = "always" if settings.legacy else "first"
    else:
        return
    steps = _steps(backend.normalizer, normalizers.Sequence)
    kept = [step for step in steps if not _is_prefix(step)]
    splitters = _steps(backend.pre_tokenizer, pre_tokenizers.Sequence)
    if len(kept) < len(steps) and scheme != "always":
        backend.normalizer = normalizers.Sequence(kept)
        prefix = pre_tokenizers.Metaspace(prepend_scheme=scheme, split=False)
        backend.pre_tokenizer = pre_tokenizers.Sequence([prefix, *splitters])
    set_prefix_scheme(backend, scheme)


def set_prefix_scheme(backend: tokenizers.Tokenizer, scheme: str) -> None:
    for step in _steps(backend.pre_tokenizer, pre_tokenizers.Sequence):
        if isinstance(step, pre_tokenizers.Metaspace) and step.prepend_scheme != "never":
            step.prepend_scheme = scheme


def _steps(stage: Any, sequence: type) -> list[Any]:
    return list(stage) if isinstance(stage, sequence) else [stage] if stage else []  # type: ignore[call-overload]


def _is_prefix(step: Any) -> bool:
    return bool(json.loads(step.__getstate__()) == {"type": "Prepend", "prepend": "▁"})
