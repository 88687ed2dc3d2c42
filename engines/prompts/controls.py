"""Keeps a control token that a user typed apart from one that a template wrote.

Users' strings get a random mark wherever a control token could begin, so the tokens that are whole
after rendering are the template's. Those are swapped for secret names and the marks are removed. An
encoder that knows the tokens only by those names then reads the prompt in one piece.
"""

import re
import secrets
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import tokenizers

from tokenizers_ext.tokenizer import Tokenizer

# Marked wherever they stand, since a template may join or cut strings into a token.
_BRACKETS = "<["
# Templates look for the tags of thoughts, even where those are no tokens. Some also delete their
# switch wherever it stands, as in src/thinking.py.
_LOOKED_FOR = r"<(?=/?think>)|/(?=(?:no_)?think(?:[\w/>-]|\.\w))"


def secret_digits() -> str:
    """Digits come through tojson, repr and changes of case as they are."""
    return str(10**14 + secrets.randbelow(9 * 10**14))


@dataclass(frozen=True)
class Escape:
    """Marks the users' strings of one prompt."""

    mark: str
    starts: re.Pattern[str]
    tokens: re.Pattern[str]
    names: Mapping[str, str]

    def __call__(self, value: Any) -> Any:
        if isinstance(value, str):
            return self.starts.sub(rf"\g<0>{self.mark}", value)
        if isinstance(value, Mapping):  # Some templates write a key as <key>.
            return {
                self.mark * (f"<{k}>" in self.names) + self(k): self(v) for k, v in value.items()
            }
        return list(map(self, value)) if isinstance(value, list | tuple) else value

    def removed(self, text: str) -> str:
        return text.replace(self.mark, "")

    def sealed(self, rendered: str) -> str:
        return self.removed(self.tokens.sub(lambda token: self.names[token[0]], rendered))


class ControlTokens:
    """All special tokens, and the other added ones that a template mentions."""

    def __init__(self, tokenizer: Tokenizer, sources: Collection[str]) -> None:
        self._tokenizer = tokenizer
        self._ids = {
            token.content: id_
            for id_, token in tokenizer.added.items()
            if token.special or _is_mentioned(token.content, sources)
        }
        self.ids = frozenset(self._ids.values())
        self._any = re.compile(_one_of(self._ids))
        self._starts = re.compile(f"{_starts_of(self._ids)}|{_LOOKED_FOR}")
        secret = secrets.token_hex(12)
        self._names = {text: f"\0{secret}{id_}\0" for text, id_ in self._ids.items()}
        self._encoder, self._real_ids = _renamed(tokenizer, self._names)
        self._spelled = self._spell_out(tokenizer)

    def escape(self) -> Escape:
        return Escape(secret_digits(), self._starts, self._any, self._names)

    def unsealed(self, text: str) -> str:
        """With their own names, so that they can no longer be told from a user's text."""
        for token, name in self._names.items():
            text = text.replace(name, token)
        return text

    def encode(self, text: str) -> list[int]:
        """A control token counts as one only under its secret name."""
        ids = self._tokenizer.encode_with(self._encoder, text)
        if not self._spelled.keys().isdisjoint(ids):
            ids = [part for id_ in ids for part in self._spelled.get(id_, (id_,))]
        return list(map(self._real_ids.get, ids, ids))

    def _spell_out(self, tokenizer: Tokenizer) -> dict[int, list[int]]:
        """A model that lists a control token can make it of plain text, as Unigram does."""
        model = tokenizer.backend.model
        return {
            id_: [piece.id for character in text for piece in model.tokenize(character)]
            for text, id_ in self._ids.items()
            if id_ != tokenizer.unknown_id and model.token_to_id(text) == id_
        }


def _renamed(
    tokenizer: Tokenizer, names: Mapping[str, str]
) -> tuple[tokenizers.Tokenizer, dict[int, int]]:
    """An encoder on the same model, and the real id for each of its added tokens."""
    source = tokenizer.backend
    encoder = tokenizers.Tokenizer(source.model)
    encoder.normalizer, encoder.pre_tokenizer = source.normalizer, source.pre_tokenizer
    added = {
        id_: tokenizers.AddedToken(
            names[token.content], lstrip=token.lstrip, rstrip=token.rstrip, normalized=False
        )
        if token.content in names
        else token
        for id_, token in tokenizer.added.items()
    }
    # New ids start at the model's size, which is an id in use if the model's have gaps.
    gaps = len(tokenizer.token_bytes) - source.get_vocab_size(False)
    secret = secrets.token_hex(12)
    encoder.add_tokens([*(f"{secret}{n}" for n in range(gaps)), *added.values()])
    new_ids = {token.content: id_ for id_, token in encoder.get_added_tokens_decoder().items()}
    return encoder, {new_ids[token.content]: id_ for id_, token in added.items()}


def _is_mentioned(text: str, sources: Collection[str]) -> bool:
    """Words and runs of spaces are added tokens in some models, and text in every template."""
    is_markup = len(text) > 2 and text[0] in _BRACKETS
    # A template may build <|user|> from a role.
    return is_markup and (text[1] in "|｜" or any(text in source for source in sources))  # noqa: RUF001


def _one_of(texts: Collection[str]) -> str:
    return "|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)"


def _starts_of(texts: Collection[str]) -> str:
    """Matches the first character of a token, and any bracket with which one starts."""
    brackets = {text[0] for text in texts if text[0] in _BRACKETS}
    others = [text for text in texts if text[0] not in _BRACKETS]
    return _one_of(brackets) + (f"|(?={_one_of(others)})(?s:.)" if others else "")
