"""Events, as llama-server's chunks or folded into one."""

from collections.abc import AsyncIterator

from server.apis.llama.lines import Lines
from server.apis.llama.request import InfillRequest
from server.core.events import End, Text
from server.core.reply import Reply
from server.http.wire import Json

_STOP_TYPES = {"end": "eos", "stop": "word"}


class InfillReply:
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
