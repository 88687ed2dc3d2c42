"""One choice's tokens, once they are certain, as thoughts, content and calls."""

import codecs
from collections import deque
from collections.abc import Sequence
from dataclasses import replace

from engines.types import CallDelta, Delta, GenerationRequest, Token
from tokenizers_ext.text_stream import TextStream


class ReplyText:
    def __init__(self, request: GenerationRequest, choice: int, *, drops_space: bool) -> None:
        self._choice = choice
        self._markers = request.form.markers
        self._thoughts = request.form.thoughts
        self._reading = request.form.reading
        drops_space = drops_space and not request.form.keeps_leading_space
        self._content = TextStream[Token](request.stops, drop_leading_space=drops_space)
        # For thoughts and arguments: each ends on a whole character.
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._unread: deque[Token] = deque()
        """Of the answer, with the bytes that have not come out as content."""
        self.call_count = self.thought_count = 0

    @property
    def stopped(self) -> bool:
        return self._content.stopped

    def push(self, tokens: Sequence[Token], *, last: bool) -> Delta:
        delta = Delta(self._choice)
        for count, token in enumerate(tokens, 1):
            if not self.stopped:
                delta = self._add(delta, token, last and count == len(tokens))
        return delta

    def _add(self, delta: Delta, token: Token, last: bool) -> Delta:
        if self._thoughts and self._thoughts.stage != "answer":
            self._thoughts = thoughts = self._thoughts.feed(token.id, last=last)
            if thoughts.stage != "answer":
                self.thought_count += 1
                text = self._decoder.decode(thoughts.released, last or thoughts.stage == "ended")
                return replace(delta, reasoning=delta.reasoning + text)
        self._reading = self._reading.feed(self._markers.get(token.id, token.piece), last=last)
        self._unread.append(token)
        text, shown = self._release(self._reading.content, token, last)
        calls = []
        for part in () if self.stopped else self._reading.calls:
            name = part.name if part.number == self.call_count else None
            calls.append(CallDelta(part.number, name, self._decoder.decode(part.arguments)))
            self.call_count = part.number + 1
        return replace(
            delta, text=delta.text + text, tokens=delta.tokens + shown, calls=(*delta.calls, *calls)
        )

    def _release(self, content: bytes, newest: Token, last: bool) -> tuple[str, tuple[Token, ...]]:
        """Each byte goes with the token that wrote it."""
        releases = []
        while content and not self.stopped:
            token = self._unread.popleft()
            piece, content = content[: len(token.piece)], content[len(token.piece) :]
            if len(piece) < len(token.piece):
                self._unread.appendleft(replace(token, piece=token.piece[len(piece) :]))
            releases.append(self._content.push(token, piece))
        if last and not self.stopped:
            releases.append(self._content.push(newest, b"", last=True))
        shown = (replace(token, piece=piece) for r in releases for token, piece in r.tokens)
        return "".join(release.text for release in releases), tuple(shown)
