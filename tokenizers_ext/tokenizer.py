import os
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any, Self

import tokenizers
from pydantic import BaseModel

from tokenizers_ext.added_tokens import with_added_tokens
from tokenizers_ext.errors import (
    MalformedVocabularyError,
    MismatchedConfigError,
    MissingConfigError,
)
from tokenizers_ext.files import find_vocabulary
from tokenizers_ext.formats.gguf import read_gguf
from tokenizers_ext.formats.native import read_native
from tokenizers_ext.formats.read import read_vocabulary
from tokenizers_ext.formats.types import Converted
from tokenizers_ext.long_text import LONG_TEXT, encode_in_pieces
from tokenizers_ext.settings import Settings, read_json, read_settings
from tokenizers_ext.token_bytes import spell_vocabulary


class _ModelConfig(BaseModel):
    bos_token_id: Any = None
    eos_token_id: Any = None


class Tokenizer:
    """A model's vocabulary, whatever its format. Safe to share between threads."""

    def __init__(self, converted: Converted, settings: Settings, folder: Path) -> None:
        self.folder = folder
        self.settings = settings
        self.tekken_version = converted.tekken_version
        self._doubles_first_space = converted.doubles_first_space
        self.backend = with_added_tokens(converted, settings)
        self.token_bytes = spell_vocabulary(self.backend)
        """Each id's bytes. A gap in the ids has none."""
        if not self.token_bytes:
            raise MalformedVocabularyError("its tokenizer has no tokens. Download it again")
        self.longest_token = max(map(len, self.token_bytes))
        self.added: dict[int, tokenizers.AddedToken] = self.backend.get_added_tokens_decoder()
        self.special_ids = frozenset(id_ for id_, token in self.added.items() if token.special)
        self.named = self._name_tokens(converted)
        """The text of bos_token, eos_token and so on, as templates know them."""
        self.bos_id, self.eos_id, self.unknown_id = (
            self.token_to_id(self.named[name]) if name in self.named else None
            for name in ("bos_token", "eos_token", "unk_token")
        )
        self.opening, self.closing = self._frame(converted.adds_bos)
        """The special tokens that go before and after a text."""
        self.drops_leading_space = self._drops_leading_space()
        """SentencePiece and WordPiece start every text with a space that is no part of it."""

    @classmethod
    def load(
        cls, folder: Path, file: Path | None = None, overrides: Mapping[str, Any] = {}
    ) -> Self:
        """`file` is the vocabulary, if it is not to be looked for. `overrides` beat the config."""
        file = file or folder / find_vocabulary([path.name for path in folder.iterdir()])
        settings = read_settings(folder, overrides)
        converted = read_vocabulary(file, folder, settings)
        if "pattern" in overrides and not converted.takes_pattern:
            raise MismatchedConfigError(f"{file.name} has its own pattern. Remove the one given")
        return cls(converted, settings, folder)

    @classmethod
    def from_gguf(
        cls,
        metadata: Mapping[str, Any],
        overrides: Mapping[str, Any] = {},
        size: int | None = None,
        template: str | None = None,
    ) -> Self:
        """`template` is one that is used beside the file's own."""
        converted, settings = read_gguf(metadata, overrides, size, template)
        if "pattern" in overrides and not converted.takes_pattern:
            raise MismatchedConfigError("its tokenizer splits by no pattern. Remove the one given")
        return cls(converted, settings, Path(os.devnull))

    @classmethod
    def of(cls, backend: tokenizers.Tokenizer) -> Self:
        """For one that another library has loaded."""
        return cls(read_native(backend.to_str().encode(), Settings()), Settings(), Path(os.devnull))

    def encode(self, text: str, *, add_special_tokens: bool = False) -> list[int]:
        """Control tokens in the text count as such."""
        ids = self.encode_with(self.backend, text)
        return [*self.opening, *ids, *self.closing] if add_special_tokens else ids

    def encode_many(self, texts: Sequence[str]) -> list[list[int]]:
        """As `encode` would each, in one call where it can."""
        if self._doubles_first_space or any(len(text) > LONG_TEXT for text in texts):
            return [*map(self.encode, texts)]
        return [one.ids for one in self.backend.encode_batch_fast(texts, add_special_tokens=False)]

    def encode_with(self, backend: tokenizers.Tokenizer, text: str) -> list[int]:
        if self._doubles_first_space and text.startswith((" ", "▁")):
            text = f" {text}"
        if len(text) > LONG_TEXT:
            encode = partial(backend.encode_batch, add_special_tokens=False)
            return encode_in_pieces(lambda piece: encode([piece])[0], text)
        # Unlike `encode`, this lets other threads run, and works out no offsets.
        ids: list[int] = backend.encode_batch_fast([text], add_special_tokens=False)[0].ids
        return ids

    def decode(self, ids: Iterable[int], *, skip_special_tokens: bool = False) -> str:
        skipped = self.special_ids if skip_special_tokens else ()
        data = b"".join(self.token_bytes[id_] for id_ in ids if id_ not in skipped)
        return data.removeprefix(b" " * self.drops_leading_space).decode(errors="replace")

    def token_to_id(self, token: str) -> int | None:
        """`token` is spelled as in the vocabulary, such as `Ġthe` or `▁the`."""
        id_: int | None = self.backend.token_to_id(token)
        return id_

    def id_to_token(self, id_: int) -> str | None:
        return self.backend.id_to_token(id_) if 0 <= id_ < len(self.token_bytes) else None

    def _name_tokens(self, converted: Converted) -> dict[str, str]:
        stated = {name: token.content for name, token in self.settings.named_tokens().items()}
        for name in ("bos_token", "eos_token"):
            if name in stated and self.token_to_id(stated[name]) is None:
                raise MismatchedConfigError(
                    f"its tokenizer's config gives {stated[name]!r} as the {name}, but the "
                    f"vocabulary has no such token. Set tokenizer.{name} in the model's entry in "
                    "config.yaml, or its id in tokenizer.special_tokens"
                )
        by_id = {
            key.removesuffix("_id"): self.added[id_].content
            for key, id_ in read_json(self.folder / "config.json", _ModelConfig)
            if isinstance(id_, int) and id_ in self.special_ids
        }
        unstated = {**by_id, **converted.named}.items()
        return {k: v for k, v in unstated if k not in self.settings.model_fields_set} | stated

    def _frame(self, adds_bos: bool | None) -> tuple[Sequence[int], Sequence[int]]:
        sample = self.backend.encode("a")
        is_added = [sequence is None for sequence in sample.sequence_ids]
        before = len(list(takewhile(bool, is_added)))
        opening = sample.ids[:before]
        closing = sample.ids[len(is_added) - sum(is_added[before:]) :]
        if adds_bos and self.bos_id is not None:
            opening = [self.bos_id]
        return (
            _as_stated(opening, "bos", self.settings.add_bos_token, self.bos_id),
            _as_stated(closing, "eos", self.settings.add_eos_token, self.eos_id),
        )

    def _drops_leading_space(self) -> bool:
        spaced = (id_ for id_, piece in enumerate(self.token_bytes) if piece.startswith(b" "))
        probe = next((id_ for id_ in spaced if self.token_bytes[id_][1:].isalnum()), None)
        if probe is None:
            return False
        decoded: str = self.backend.decode([probe], skip_special_tokens=False)
        return not decoded.startswith(" ")


def _as_stated(ids: list[int], kind: str, wanted: bool | None, token: int | None) -> list[int]:
    if not wanted:
        return [id_ for id_ in ids if wanted is None or token not in (id_, None)]
    if token is None and not ids:
        raise MissingConfigError(
            f"its tokenizer's config sets add_{kind}_token but names no {kind}_token. "
            f"Set tokenizer.{kind}_token in the model's entry in config.yaml"
        )
    return ids if token is None or token in ids else [token]
