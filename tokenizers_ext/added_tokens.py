"""Gives a converted vocabulary the added tokens that its files state, at their own ids."""

import json
from collections.abc import Mapping

import tokenizers

from tokenizers_ext.errors import MismatchedConfigError
from tokenizers_ext.formats.types import Converted
from tokenizers_ext.settings import Settings, StatedToken

_SAME_MODEL = (
    "Use a tokenizer_config.json that belongs to the vocabulary, "
    "or replace its tokens with tokenizer.special_tokens in config.yaml"
)


def with_added_tokens(converted: Converted, settings: Settings) -> tokenizers.Tokenizer:
    backend = converted.backend
    _check_agreement(converted, settings.added_tokens_decoder)
    tokens = {**converted.added, **settings.added_tokens_decoder}
    ids = {token.content: id_ for id_, token in tokens.items()}
    named = settings.named_tokens().values()
    for token in settings.special_tokens():
        id_ = ids.get(token.content, backend.model.token_to_id(token.content))
        if id_ is not None and (id_ not in tokens or token in named):
            tokens[id_] = tokens.get(id_, token).model_copy(update={"special": True})
    tokens = dict(sorted(tokens.items()))
    present = backend.get_added_tokens_decoder()
    wanted = {id_: tokenizers.AddedToken(**dict(token)) for id_, token in tokens.items()}
    if wanted != present:
        backend = _rebuilt(backend, tokens)
    for id_, token in tokens.items():
        if backend.token_to_id(token.content) != id_:
            raise MismatchedConfigError(
                f"its tokenizer cannot give {token.content!r} the id {id_}. {_SAME_MODEL}"
            )
    return backend


def _check_agreement(converted: Converted, stated: Mapping[int, StatedToken]) -> None:
    model, added = converted.backend.model, converted.added
    ids = {token.content: id_ for id_, token in added.items()}
    for id_, token in stated.items():
        held = added[id_].content if id_ in added else model.id_to_token(id_)
        found = ids.get(token.content, model.token_to_id(token.content))
        if held not in (None, token.content) or found not in (None, id_):
            instead = f"it at {found}" if found is not None else f"{held!r} there"
            raise MismatchedConfigError(
                f"its tokenizer's config gives {token.content!r} the id {id_}, "
                f"but the vocabulary has {instead}. {_SAME_MODEL}"
            )


def _rebuilt(
    backend: tokenizers.Tokenizer, tokens: Mapping[int, StatedToken]
) -> tokenizers.Tokenizer:
    """tokenizers numbers new tokens itself, closing any gaps, unless the model has them too."""
    layout = json.loads(backend.to_str())
    layout["added_tokens"] = [{"id": id_, **dict(token)} for id_, token in tokens.items()]
    if isinstance(vocabulary := layout["model"]["vocab"], dict):
        vocabulary |= {token.content: id_ for id_, token in tokens.items()}
    return tokenizers.Tokenizer.from_str(json.dumps(layout))
