"""Harmony, gpt-oss's format: a reply is a series of messages, and each header names a channel.

Messages for the analysis and commentary channels are thoughts. The last is the answer, or a call.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Literal, NamedTuple, Self

import numpy as np

from constraints.scanner import Context, Quotes
from constraints.specs import Tools
from constraints.thinking import spell
from constraints.tools.formats import FORMATS
from constraints.types import Constraint, Logits, Mask, Wrapper
from tokenizers_ext.tokenizer import Tokenizer

Stage = Literal["header", "thinking", "ended", "calling", "answer"]
Headers = Mapping[tuple[int, ...], Stage]
"""Each one's tokens, and the stage that it leads to."""

_START, _END = "<|start|>assistant", "<|end|>"
_CALL, _MARKERS = FORMATS["harmony"].opener, FORMATS["harmony"].markers
_HEADERS: Mapping[str, Stage] = {
    "<|channel|>analysis<|message|>": "thinking",
    "<|channel|>commentary<|message|>": "thinking",
    "<|channel|>final<|message|>": "ended",
    "<|channel|>final <|constrain|>json<|message|>": "ended",
    f"<|channel|>analysis {_CALL}": "calling",
    f"<|channel|>commentary {_CALL}": "calling",
    f" {_CALL}": "calling",
}
CLOSING = f"{_END}{_START}<|channel|>final<|message|>"
"""From the thoughts to the answer."""


class Channels(NamedTuple):
    """Where a reply stands, as `Thoughts` has it. Immutable."""

    tokenizer: Tokenizer
    headers: Headers
    stage: Stage = "header"
    header: tuple[int, ...] = ()
    """So far."""
    length: int = 0
    """Tokens of thought, in all messages."""
    released: bytes = b""
    quotes: Quotes = Quotes()
    is_undecided: bool = False
    """Never, since a header comes first."""
    pending: bytes = _CALL.encode()
    """In the stage "calling", the start of the call."""

    @staticmethod
    def are_in(template: str) -> bool:
        return "<|channel|>" in template

    @classmethod
    def after(
        cls, prompt: Sequence[int], tokenizer: Tokenizer, template: str, tools: Tools | None
    ) -> Self | None:
        """None unless the prompt ends inside a header."""
        start = tuple(tokenizer.encode(_START))
        if not cls.are_in(template) or tuple(prompt[-len(start) :]) != start:
            return None
        may_call, may_answer = bool(tools and tools.offered), not (tools and tools.required)
        allowed = {"thinking": True, "calling": may_call, "ended": may_answer}
        headers = {
            tuple(tokenizer.encode(_START + text)): stage
            for text, stage in _HEADERS.items()
            if allowed[stage]
        }
        return cls(tokenizer, headers, header=start)

    def feed(self, token: int, *, last: bool = False) -> "Channels":
        if self.stage == "header":
            stage = self.headers.get(header := (*self.header, token), "header")
            gap = b"\n\n" * (stage == "thinking" and self.length > 0)
            return self._replace(stage=stage, header=header, released=gap, quotes=Quotes())
        if self.stage != "thinking":
            return self._replace(stage="answer", released=b"")
        if token == self.tokenizer.token_to_id(_END):
            return self._replace(stage="header", header=(), released=b"")
        piece = self.tokenizer.token_bytes[token]
        if token in self.tokenizer.special_ids and piece.decode() not in _MARKERS:
            piece = b""
        return self._replace(
            length=self.length + 1, released=piece, quotes=self.quotes.after(piece)
        )


class InChannels(Wrapper):
    """Keeps headers well-formed and thoughts within `budget`, and the last message to `answer`."""

    def __init__(
        self,
        channels: Channels,
        answer: Constraint | None,
        budget: int | None,
        size: int,
        end_ids: Collection[int],
    ) -> None:
        self._channels, self._inner, self._budget = channels, answer, budget
        self._end_ids = sorted(end_ids)
        [self._message_end] = channels.tokenizer.encode(_END)
        self._analysis = tuple(channels.tokenizer.encode(f"{_START}<|channel|>analysis"))
        self._text = np.ones(size, np.bool_)
        self._text[[i for i in {*channels.tokenizer.special_ids, *end_ids} if i < size]] = False
        self._marker_ids = list(channels.tokenizer.encode("".join(_MARKERS)))

    @property
    def _active(self) -> Constraint | None:
        return self._inner if self._channels.stage == "answer" else None

    def mask(self) -> Mask:
        channels, mask = self._channels, self._text.copy()
        may_think = self._budget is None or channels.length < self._budget
        if channels.stage == "header":
            mask[:], written = False, channels.header
            for header, stage in channels.headers.items():
                # A model that sets out to analyse must not find that only a call can follow.
                is_thought = stage == "thinking" or header[: len(self._analysis)] == self._analysis
                if header[: len(written)] == written and (may_think or not is_thought):
                    mask[header[len(written)]] = True
        elif channels.stage == "thinking":
            mask[self._marker_ids] |= channels.quotes.context < Context.TEXT
            mask &= may_think
            mask[self._message_end] = True
        else:
            mask[self._end_ids] = True
            if self._inner and (narrower := self._inner.mask()) is not None:
                mask = narrower.copy()
            mask[self._message_end] = mask[self._end_ids[0]]  # Earlier answers end with it.
        return mask

    def advance(self, token: int, logits: Logits | None = None) -> int:
        self._channels = channels = self._channels.feed(token)
        if channels.stage == "calling" and self._inner:
            spell(self._inner, channels.pending, channels.tokenizer)
        if channels.stage != "answer":
            return 0
        ends = token == self._message_end
        count = self._inner and self._inner.advance(self._end_ids[0] if ends else token, logits)
        self._has_ended = ends and not count
        return count or 0
