"""/tokenize and /detokenize, in vLLM's shapes. Neither loads a model's weights."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

from engines.errors import RequestError, invalid_value
from engines.prompts.text import ModelText
from server.apis.openai import unbuilt
from server.apis.openai.chat.request import PromptFields
from server.core.context import RequestContext
from server.core.start import count, dropped
from server.core.validation import Integer, Json, Many, Unbuilt, WireModel
from tokenizers_ext.token_bytes import display


class _Tokenize(WireModel):
    unbuilt = unbuilt.PROMPT_FIELDS | {
        "content": Unbuilt(remedy="Use 'prompt'."),
        "add_special": Unbuilt(remedy="Use 'add_special_tokens'."),
        "parse_special": Unbuilt((True,)),
        "with_pieces": Unbuilt((False,), "Use 'return_token_strs'."),
    }

    model: str | None = None
    return_token_strs: bool = False
    return_token_bytes: bool = False

    @classmethod
    def chosen_by(cls, data: Json) -> type[WireModel]:
        match data.get("prompt"), data.get("messages"), data.get("content"):
            case None, None, None:
                message = "'prompt' or 'messages' is required."
                raise RequestError("missing_required_parameter", message, "prompt")
            case _, None, _:
                return TokenizeText
            case None, _, _:
                return TokenizeChat
        raise invalid_value("prompt", "send either it or 'messages', not both.")


class TokenizeText(_Tokenize):
    prompt: str
    add_special_tokens: bool = True


class TokenizeChat(_Tokenize, PromptFields):
    pass


class Detokenize(WireModel):
    model: str | None = None
    tokens: Many[Integer]
    skip_special_tokens: bool = False


async def tokenize(request: RequestContext, asked: TokenizeText | TokenizeChat) -> Json:
    if isinstance(asked, TokenizeText):
        text = await request.registry.text(asked.model)
        encode = partial(text.tokenizer.encode, add_special_tokens=asked.add_special_tokens)
        ids: Sequence[int] = await request.off_loop(encode, asked.prompt)
    else:
        prompt = await count(request, asked.model, await request.off_loop(asked.conversation))
        text, ids = await request.registry.text(asked.model), prompt.ids
    return await request.off_loop(_listing, ids, asked, text) | dropped(request)


async def detokenize(request: RequestContext, asked: Detokenize) -> Json:
    text = await request.registry.text(asked.model)
    return {"prompt": await request.off_loop(_decoded, asked, text)}


def _listing(ids: Sequence[int], asked: _Tokenize, text: ModelText) -> dict[str, Any]:
    def each(spell: Callable[[bytes], Any]) -> list[Any]:
        """A token that comes again shares its spelling: there may be millions."""
        spelled = cache(lambda id_: spell(text.tokenizer.token_bytes[id_]))
        return [spelled(id_) for id_ in ids]

    return {
        "count": len(ids),
        "max_model_len": text.context,
        "tokens": ids,
        "token_strs": each(display) if asked.return_token_strs else None,
    } | ({"token_bytes": each(list)} if asked.return_token_bytes else {})


def _decoded(asked: Detokenize, text: ModelText) -> str:
    pieces = text.tokenizer.token_bytes
    for index, id_ in enumerate(asked.tokens):
        if not (0 <= id_ < len(pieces) and pieces[id_]):
            problem = f"it is no token id of this model, whose ids end at {len(pieces) - 1}."
            raise invalid_value(f"tokens[{index}]", problem)
    return text.tokenizer.decode(asked.tokens, skip_special_tokens=asked.skip_special_tokens)
