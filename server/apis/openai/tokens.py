"""/tokenize, /detokenize and /apply-template, as in vLLM and llama-server. None loads weights."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Annotated, Any

from pydantic import BeforeValidator

from engines.errors import RequestError, invalid_value
from engines.prompts.conversation import Conversation, with_prefill
from engines.prompts.prompt import Prompt
from engines.prompts.render import render
from engines.prompts.text import ModelText
from server.apis.openai import unbuilt
from server.apis.openai.chat.request import PromptFields
from server.core.context import RequestContext
from server.core.start import count, dropped
from server.core.validation import Integer, Json, Many, Shape, Unbuilt, WireModel
from tokenizers_ext.token_bytes import display


class _Tokenize(WireModel):
    unbuilt = unbuilt.PROMPT_FIELDS | {
        "content": Unbuilt(remedy="Send it alone, in place of 'prompt' or 'messages'."),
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
                message = "'prompt', 'messages' or 'content' is required."
                raise RequestError("missing_required_parameter", message, "prompt")
            case None, None, _:
                return TokenizeContent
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


def _as_parts(given: Any) -> Any:
    parts = given if isinstance(given, list) else [given]
    if not all(type(part) in (int, str) for part in parts):
        raise ValueError("it must be a string, or a list of strings and token ids")
    return parts


class TokenizeContent(WireModel):
    """As llama-server has it."""

    model: str | None = None
    content: Annotated[list[Any], BeforeValidator(_as_parts, str | list[str | int])]
    add_special: bool = False
    parse_special: bool = True
    with_pieces: bool = False


class Piece(Shape):
    id: int
    piece: str | list[int]


class ContentTokens(Shape):
    tokens: list[int] | list[Piece]


class ApplyTemplate(PromptFields):
    unbuilt = unbuilt.PROMPT_FIELDS

    def conversation(self) -> Conversation:
        """As in llama-server, an assistant's last message is left open, unless told otherwise."""
        own = super().conversation()
        if self.model_fields_set & {"continue_final_message", "add_generation_prompt"}:
            return own
        messages, continued_by = with_prefill(own.messages)
        return replace(own, messages=messages, continued_by=continued_by)


class Templated(Shape):
    prompt: str
    dropped_messages: int = 0


class Detokenize(WireModel):
    model: str | None = None
    tokens: Many[Integer]
    skip_special_tokens: bool = False


async def tokenize(
    request: RequestContext, asked: TokenizeText | TokenizeChat | TokenizeContent
) -> Json:
    if isinstance(asked, TokenizeContent):
        text = await request.registry.text(asked.model)
        return {"tokens": await request.off_loop(_of_content, asked, text)}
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
    return dict.fromkeys(("prompt", "content"), await request.off_loop(_decoded, asked, text))


async def apply_template(request: RequestContext, asked: ApplyTemplate) -> Json:
    name = await asked.served(request)
    prompt = await count(request, name, await request.off_loop(asked.conversation))
    if prompt.views:
        raise invalid_value("messages", "a text cannot hold images. Use /v1/chat/completions.")
    text = await request.registry.text(name)
    return {"prompt": await request.off_loop(_as_text, prompt, text)} | dropped(request)


def _as_text(prompt: Prompt, text: ModelText) -> str:
    """Without the tokens that /completion puts in front."""
    written = text.templates.controls.unsealed(render(prompt.conversation, text).text)
    return written.removeprefix(text.tokenizer.decode(text.tokenizer.opening))


def _of_content(asked: TokenizeContent, text: ModelText) -> list[Any]:
    tokenizer, ids = text.tokenizer, list[int]()
    encode = tokenizer.encode if asked.parse_special else text.encode_text
    for index, part in enumerate(asked.content):
        ids += encode(part) if isinstance(part, str) else [_known(part, f"content[{index}]", text)]
    if asked.add_special:
        ids = [*tokenizer.opening, *ids, *tokenizer.closing]

    @cache
    def with_piece(id_: int) -> Json:
        try:
            return {"id": id_, "piece": tokenizer.token_bytes[id_].decode()}
        except UnicodeDecodeError:
            return {"id": id_, "piece": list(tokenizer.token_bytes[id_])}

    return [*map(with_piece, ids)] if asked.with_pieces else ids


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
    for index, id_ in enumerate(asked.tokens):
        _known(id_, f"tokens[{index}]", text)
    return text.tokenizer.decode(asked.tokens, skip_special_tokens=asked.skip_special_tokens)


def _known(id_: int, field: str, text: ModelText) -> int:
    pieces = text.tokenizer.token_bytes
    if not (0 <= id_ < len(pieces) and pieces[id_]):
        problem = f"it is no token id of this model, whose ids end at {len(pieces) - 1}."
        raise invalid_value(field, problem)
    return id_
