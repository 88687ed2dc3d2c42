"""/tokenize and /detokenize, in vLLM's shapes. Neither loads a model's weights."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, TypeVar

from fastapi import APIRouter, Response

from engines.loading.text import ModelText
from server.apis.openai.chat import unbuilt
from server.apis.openai.chat.fields import PromptFields
from server.apis.openai.chat.prompt import Prompt, make_prompt
from server.http.errors import ApiError, invalid_value
from server.http.exchange import Current, Exchange
from server.http.wire import Integer, Json, Many, Unbuilt, WireModel
from tokenizers_ext.token_bytes import display

router = APIRouter()


class _Asked(WireModel):
    model: str | None = None


class _Tokenize(_Asked):
    unbuilt = unbuilt.PROMPT_FIELDS | {
        "content": Unbuilt(remedy="Use 'prompt'."),
        "add_special": Unbuilt(remedy="Use 'add_special_tokens'."),
        "parse_special": Unbuilt((True,)),
        "with_pieces": Unbuilt((False,), "Use 'return_token_strs'."),
    }

    return_token_strs: bool = False
    return_token_bytes: bool = False


class TokenizeText(_Tokenize):
    prompt: str
    add_special_tokens: bool = True


class TokenizeChat(_Tokenize, PromptFields):
    pass


class Detokenize(_Asked):
    tokens: Many[Integer]
    skip_special_tokens: bool = False


Asked = TypeVar("Asked", bound=_Asked)
Answer = tuple[Json, Prompt | None]


@router.post("/tokenize")
async def tokenize(exchange: Current) -> Response:
    return await exchange.answer(partial(_answer, _parse_tokenize, _tokenize))


@router.post("/detokenize")
async def detokenize(exchange: Current) -> Response:
    return await exchange.answer(partial(_answer, Detokenize.checked, _detokenize))


async def _answer(
    parse: Callable[[Json], Asked], work: Callable[[Asked, ModelText], Answer], exchange: Exchange
) -> Response:
    asked = await exchange.parse(parse)
    text = await exchange.registry.text(asked.model)
    content, prompt = await exchange.off_loop(work, asked, text)
    unused = await exchange.off_loop(
        lambda: [*asked.unknown_fields(), *(prompt.unused if prompt else ())]
    )
    response = await exchange.json(content | (prompt.report() if prompt else {}))
    response.headers.update(exchange.ignoring(unused) | (prompt.headers() if prompt else {}))
    return response


def _parse_tokenize(data: Json) -> TokenizeText | TokenizeChat:
    match data.get("prompt"), data.get("messages"), data.get("content"):
        case None, None, None:
            message = "'prompt' or 'messages' is required."
            raise ApiError(400, "missing_required_parameter", message, "prompt")
        case _, None, _:
            return TokenizeText.checked(data)
        case None, _, _:
            return TokenizeChat.checked(data)
    raise invalid_value("prompt", "send either it or 'messages', not both.")


def _tokenize(asked: TokenizeText | TokenizeChat, text: ModelText) -> Answer:
    if isinstance(asked, TokenizeText):
        ids = text.tokenizer.encode(asked.prompt, add_special_tokens=asked.add_special_tokens)
        return _listing(ids, asked, text), None
    prompt = make_prompt(asked, text, must_fit=False)
    return _listing(prompt.ids, asked, text), prompt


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


def _detokenize(asked: Detokenize, text: ModelText) -> Answer:
    pieces = text.tokenizer.token_bytes
    for index, id_ in enumerate(asked.tokens):
        if not (0 <= id_ < len(pieces) and pieces[id_]):
            problem = f"it is no token id of this model, whose ids end at {len(pieces) - 1}."
            raise invalid_value(f"tokens[{index}]", problem)
    prompt = text.tokenizer.decode(asked.tokens, skip_special_tokens=asked.skip_special_tokens)
    return {"prompt": prompt}, None
