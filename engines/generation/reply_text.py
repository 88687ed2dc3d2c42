"""One choice's tokens, once they are certain, as thoughts, content and calls."""

import codecs
from collections import deque
from collections.abc import Sequence
from dataclasses import replace

from constraints.tools.reading import CallReading
from engines.generation.vocabulary import Vocabulary
from engines.types import CallDelta, Delta, FinishReason, GenerationRequest, Token
from tokenizers_ext.text_stream import TextStream

_MOST_LOOKED_AT = 16  # A call's tokens stay unread.


class ReplyText:
    def __init__(self, request: GenerationRequest, choice: int, vocabulary: Vocabulary) -> None:
        self._choice = choice
        self._markers = request.form.markers
        self._thoughts = request.form.thoughts
        self._reading = request.form.reading
        self._request, self._vocabulary = request, vocabulary
        self._count = 0
        self._repeated = len(request.form.repeated)
        drops_space = vocabulary.drops_leading_space and not request.form.keeps_leading_space
        self._content = TextStream[Token](request.stops, drop_leading_space=drops_space)
        # For thoughts and arguments: each ends on a whole character.
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._unread: deque[Token] = deque()
        """Of the answer, with the bytes that have not come out as content."""
        self._undecided: list[Token] = []
        """They open the thoughts, or else the answer."""
        self.call_count = self.thought_count = 0

    @property
    def stopped(self) -> bool:
        return self._content.stopped

    @property
    def matched_stop(self) -> str | None:
        return self._content.matched_stop

    @property
    def is_in_a_call(self) -> bool:
        return isinstance(self._reading, CallReading) and self._reading.stage in (
            "head",
            "arguments",
        )

    def could_stop(self, tokens: Sequence[Token]) -> bool:
        """Far cheaper than `push`. If not, these tokens cannot complete a stop string."""
        names = self._vocabulary.token_bytes
        coming = (t.piece + names[t.id] for t in (*self._unread, *self._undecided, *tokens))
        return len(self._unread) > _MOST_LOOKED_AT or self._content.could_stop(b"".join(coming))

    def push(self, tokens: Sequence[Token], end: FinishReason | None) -> Delta:
        """`end` is why the last of them ends the reply, if it does."""
        delta = Delta(self._choice)
        for count, token in enumerate(tokens, 1):
            self._count += 1
            if not self.stopped:
                delta = self._add(delta, token, end if count == len(tokens) else None)
        return delta

    def _add(self, delta: Delta, token: Token, end: FinishReason | None) -> Delta:
        if self._repeated:
            new = token.piece[self._repeated :]
            self._repeated -= len(token.piece) - len(new)
            if not new:
                return delta
            token = replace(token, piece=new)
        if token.id in self._request.stop_ids:  # Like a stop string, it is left out.
            token = replace(token, id=min(self._vocabulary.end_ids), piece=b"")
        if not self._thoughts or self._thoughts.stage == "answer":
            return self._answer(delta, token, end)
        self._thoughts = thoughts = self._thoughts.feed(token.id, last=end == "stop")
        self._undecided.append(token)
        if thoughts.is_undecided:
            return delta
        tokens, self._undecided = self._undecided, []
        if thoughts.stage == "answer":
            for each in tokens[:-1]:
                delta = self._answer(delta, each, None)
            return self._answer(delta, token, end)
        self.thought_count += len(tokens)
        if thoughts.stage == "calling":
            self._reading = self._reading.feed(thoughts.pending)
        text = self._decoder.decode(thoughts.released, bool(end) or thoughts.stage != "thinking")
        return replace(delta, reasoning=delta.reasoning + text)

    def _answer(self, delta: Delta, token: Token, end: FinishReason | None) -> Delta:
        piece = self._markers.get(token.id, token.piece)
        self._reading = self._reading.feed(piece, last=bool(end), cut=end == "length")
        self._unread.append(token)
        self._content.may_stop = self._count > self._request.min_tokens
        text, shown = self._release(self._reading.content, token, bool(end))
        calls = []
        for part in () if self.stopped else self._reading.calls:
            name = part.name if part.number == self.call_count else None
            calls.append(CallDelta(part.number, name, self._decoder.decode(part.arguments)))
            self.call_count = part.number + 1
        return Delta(
            delta.choice,
            delta.text + text,
            delta.tokens + shown,
            delta.reasoning,
            (*delta.calls, *calls),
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
        if not (newest.piece or newest.id in self._vocabulary.end_ids or self.stopped):
            releases.append(self._content.push_special(self._vocabulary.token_bytes[newest.id]))
        if last and not self.stopped:
            releases.append(self._content.push(newest, b"", last=True))
        shown = [
            token if piece == token.piece else replace(token, piece=piece)
            for release in releases
            for token, piece in release.tokens
        ]
        return "".join([release.text for release in releases]), tuple(shown)
