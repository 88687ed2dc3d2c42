"""llama-server's /infill, which its editor plugins call."""

import re
from collections.abc import AsyncIterator
from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field, model_validator

from constraints.specs import Output
from engines.prompts.conversation import ReplyFormat
from server.core.context import Answer, RequestContext
from server.core.decoding import Decoding
from server.core.reply import End, Reply, Text
from server.core.samplers import Samplers
from server.core.start import encode_texts
from server.core.text_prompt import File, Gap, TextPrompt
from server.core.validation import Integer, Json, Many, Shape, WireModel, invalid_at, unbuilt_fields
from server.core.values import Amount, Schema

_STOP_TYPES = {"end": "eos", "stop": "word"}
_LINE_END = re.compile(r"(?<=\n)")


class Extra(WireModel):
    harmless = frozenset({"time"})

    filename: str = "file"
    text: str


class InfillRequest(Samplers):
    harmless = frozenset({"cache_prompt", "id_slot", "n_cache_reuse"})  # The cache is automatic.
    unbuilt = {
        **unbuilt_fields("n_cmpl n tfs_z", 1),
        **unbuilt_fields("n_probs", 0),
        **unbuilt_fields("logit_bias lora", [], {}),
        **unbuilt_fields("return_tokens timings_per_token post_sampling_probs grammar_lazy", False),
        **unbuilt_fields("max_tokens", remedy="Use 'n_predict'."),
    }

    model: str | None = None
    input_prefix: str
    input_suffix: str
    input_extra: Many[Extra] = []
    prompt: str = ""
    """The start of the cursor's line, after `input_prefix`."""
    n_predict: Annotated[Integer, Field(ge=-1)] = -1
    n_indent: Amount = 0
    t_max_predict_ms: Annotated[float, Field(ge=-1)] = 0
    ignore_eos: bool = False
    grammar: str = ""
    json_schema: Schema = None
    response_fields: Many[str] = []
    stream: bool = False

    @model_validator(mode="after")
    def _ends_in_one_way(self) -> Self:
        if self.grammar and self.json_schema is not None:
            raise invalid_at(
                "a reply takes one constraint, so remove it or 'json_schema'", "grammar"
            )
        return self

    def text_prompt(self) -> TextPrompt:
        files = [
            File(f"input_extra[{n}]", e.filename, e.text) for n, e in enumerate(self.input_extra)
        ]
        gap = Gap("input_suffix", self.input_suffix, files)
        return TextPrompt("input_prefix", self.input_prefix + self.prompt, gap)

    def decoding(self) -> Decoding:
        sampling = self.sampling_as_in_llama_cpp()
        if self.samplers == []:
            sampling["samplers"] = ()
        limit = self.n_predict if self.n_predict >= 0 else None
        return Decoding(sampling, limit, self.stop, ignore_eos=self.ignore_eos)

    def format(self) -> ReplyFormat | None:
        if self.json_schema is not None:
            return ReplyFormat("json_schema", Output("json", self.json_schema))
        return ReplyFormat("grammar", Output("grammar", self.grammar)) if self.grammar else None


class Lines:
    """Where an editor wants a completion to end: at a line with too little indent, or late."""

    def __init__(self, least_indent: int) -> None:
        self._least_indent = least_indent
        self._indent: str | None = None
        """Of a new line that has nothing else yet. It is held back."""
        self.has_ended = False

    def push(self, text: str, *, is_late: bool) -> str:
        """What may be shown of it."""
        shown = ""
        for piece in filter(None, _LINE_END.split(text)):
            if self._indent is not None:
                piece, self._indent = self._indent + piece, None
                if not (rest := piece.lstrip(" \t")):
                    self._indent = piece
                    continue
                self.has_ended = len(piece) - len(rest) < self._least_indent
            if not self.has_ended:
                shown += piece
            if piece.endswith("\n"):
                self._indent, self.has_ended = "", self.has_ended or is_late
            if self.has_ended:
                break
        return shown

    def flush(self) -> str:
        return self._indent or ""


class _Writer:
    def __init__(self, asked: InfillRequest, reply: Reply, model: str, *, truncated: bool) -> None:
        self._asked, self._reply = asked, reply
        self._head = {"index": 0, "model": model, "truncated": truncated}

    async def whole(self) -> Json:
        content = "".join([text async for text in self._texts()])
        return self._last(content)

    async def chunks(self) -> AsyncIterator[Json]:
        async for text in self._texts():
            if text:
                yield {"index": 0, "content": text, "stop": False}
        yield self._last("")

    async def _texts(self) -> AsyncIterator[str]:
        lines, most_ms = Lines(self._asked.n_indent), self._asked.t_max_predict_ms
        async for event in self._reply.events():
            if isinstance(event, Text):
                yield lines.push(
                    event.text, is_late=0 < most_ms < 1000 * self._reply.writing_seconds
                )
            elif isinstance(event, End):
                yield lines.flush()
            if lines.has_ended:
                self._reply.close()
                return

    def _last(self, content: str) -> Json:
        reply, end = self._reply, self._reply.ends.get(0)
        written = end.finish.completion_tokens if end else reply.written_tokens
        timings = {
            "cache_n": reply.cached_tokens,
            **_timing("prompt", reply.prompt_tokens - reply.cached_tokens, reply.reading_seconds),
            **_timing("predicted", written, reply.writing_seconds),
        }
        whole = self._head | {
            "content": content,
            "stop": True,
            "stop_type": _STOP_TYPES.get(end.reason, "limit") if end else "limit",
            "stopping_word": (end and end.stop) or "",
            "tokens_predicted": written,
            "tokens_evaluated": reply.prompt_tokens,
            "tokens_cached": reply.prompt_tokens + written,
            "timings": timings,
        }
        if not self._asked.response_fields:
            return whole
        by_path = whole | {f"timings/{name}": value for name, value in timings.items()}
        return {path: by_path[path] for path in self._asked.response_fields if path in by_path}


def _timing(stage: str, tokens: int, seconds: float) -> Json:
    return {
        f"{stage}_n": tokens,
        f"{stage}_ms": 1000 * seconds,
        f"{stage}_per_token_ms": 1000 * seconds / tokens if tokens else 0,
        f"{stage}_per_second": tokens / seconds if seconds else 0,
    }


class Filling(Shape):
    """With `response_fields`, it has those alone."""

    model_config = ConfigDict(extra="allow")

    content: str = ""
    stop: bool = True
    stop_type: Literal["eos", "word", "limit"] = "eos"
    stopping_word: str = ""
    truncated: bool = False
    tokens_predicted: int = 0
    tokens_evaluated: int = 0
    timings: dict[str, float] = {}


async def infill(request: RequestContext, asked: InfillRequest) -> Answer:
    name, text = await request.model_name(asked.model), await request.off_loop(asked.text_prompt)
    model, [prompt] = await encode_texts(request, name, [text], asked.decoding(), asked.format())
    reply = Reply(request, model, prompt.generation)
    writer = _Writer(asked, reply, name, truncated=bool(prompt.dropped_files))
    return writer.chunks() if asked.stream else await writer.whole()
