import json
from pathlib import Path
from typing import TYPE_CHECKING, Self

from tokenizers_ext.errors import TokenizerError
from tokenizers_ext.imports import LATE_IMPORT
from tokenizers_ext.token_bytes import token_speller

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerFast


class Tokenizer:
    """A model's vocabulary. Safe to share between threads."""

    def __init__(self, pretrained: "PreTrainedTokenizerFast") -> None:
        self.pretrained = pretrained
        self._backend = pretrained.backend_tokenizer
        self._backend.no_truncation()
        self._backend.no_padding()
        added = self._backend.get_added_tokens_decoder()
        self.special_ids = frozenset(id_ for id_, token in added.items() if token.special)
        self.eos_id: int | None = pretrained.eos_token_id
        self.token_bytes = self._spell_vocabulary()
        """Each id's bytes. A gap in the ids has none."""
        self.longest_token = max(map(len, self.token_bytes))
        self.drops_leading_space = self._drops_leading_space()
        """SentencePiece starts every text with a space that is no part of it."""

    @staticmethod
    def check_files(folder: Path) -> None:
        """A quick refusal, for before a long download."""
        if not (folder / "tokenizer.json").is_file():
            raise TokenizerError("it has no tokenizer.json, the only tokenizer format that is read")

    @classmethod
    def load(cls, folder: Path) -> Self:
        with LATE_IMPORT:  # Takes a second: not before we listen.
            from transformers import PreTrainedTokenizerFast

        cls.check_files(folder)
        try:
            pretrained = PreTrainedTokenizerFast.from_pretrained(folder, local_files_only=True)
        except Exception as error:  # The tokenizers library raises bare Exceptions.
            raise TokenizerError(f"its tokenizer files cannot be read: {error}") from error
        return cls(pretrained)

    def encode(self, text: str) -> list[int]:
        """Tokenize text as it stands: control tokens in it count, and none is added."""
        ids: list[int] = self._backend.encode(text, add_special_tokens=False).ids
        return ids

    def _spell_vocabulary(self) -> list[bytes]:
        decoder = self._backend.decoder
        spell = token_speller(decoder and json.loads(decoder.__getstate__()))
        spelled = {id_: spell(entry) for entry, id_ in self._backend.get_vocab(False).items()}
        for id_, token in self._backend.get_added_tokens_decoder().items():
            # Added tokens are plain text, outside any byte-level alphabet.
            spelled[id_] = (
                token.content.encode() if "▁" not in token.content else spell(token.content)
            )
        return [spelled.get(id_, b"") for id_ in range(max(spelled) + 1)]

    def _drops_leading_space(self) -> bool:
        spaced = (id_ for id_, piece in enumerate(self.token_bytes) if piece.startswith(b" "))
        probe = next(spaced, None)
        if probe is None:
            return False
        decoded: str = self._backend.decode([probe], skip_special_tokens=False)
        return decoded == self.token_bytes[probe][1:].decode(errors="replace")
