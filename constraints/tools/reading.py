"""Reads content and calls out of a reply. The grammar keeps the calls well-formed."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

import regex

from constraints.form import CallPart
from constraints.json_text import JsonText
from constraints.scanner import Scanner
from constraints.tools.formats import CallFormat
from constraints.tools.notations import JSON, BracketedArguments, TaggedArguments, Tags, TextKinds

_MOST_BLANKS = 256


@dataclass(frozen=True)
class KnownTools:
    """What the reader knows of a request."""

    format: CallFormat
    opener: "regex.Pattern[bytes]"
    head: "regex.Pattern[bytes]"
    """Its group `name` is the tool's."""
    text_kinds: Mapping[str, TextKinds]

    def translator(self, tool: str) -> TaggedArguments | BracketedArguments | None:
        if isinstance(notation := self.format.arguments, Tags):
            return TaggedArguments(notation, self.text_kinds[tool])
        return None if notation == JSON else BracketedArguments(notation)


@dataclass(frozen=True)
class CallReading:
    tools: KnownTools
    scanner: Scanner | None
    """Finds where calls start. With none, they can only start the reply."""
    stage: Literal["start", "content", "head", "arguments"] = "start"
    pending: bytes = b""
    count: int = 0
    tool: str | None = None
    json: JsonText | None = None
    translator: TaggedArguments | BracketedArguments | None = None
    """For arguments that are not written as JSON."""
    content: bytes = b""
    calls: tuple[CallPart, ...] = ()
    after_head: bytes = b""
    """What followed the latest head in its own token."""

    def feed(self, piece: bytes, *, last: bool = False, cut: bool = False) -> "CallReading":
        json = self.json._replace(closed=()) if self.json and self.stage == "arguments" else None
        state = replace(self, content=b"", calls=(), json=json)
        if self.stage in ("start", "content") and self.scanner:
            state, piece = state._read_free_text(self.scanner, piece, last, cut)
        elif self.stage in ("start", "content"):
            state, piece = state._read_content(piece, last, cut)
        state = state._read_calls(piece)
        tags = state.translator if state.stage == "arguments" else None
        is_in_a_value = isinstance(tags, TaggedArguments) and tags.types is not None
        if last and state.stage in ("head", "arguments") and not (cut or is_in_a_value):
            return state._read_calls(self.tools.format.closer.encode())  # It may be left out.
        return state

    def _read_calls(self, piece: bytes) -> "CallReading":
        state = self
        while piece:
            state, piece = (
                state._read_head(piece) if state.stage == "head" else state._read_arguments(piece)
            )
        return state

    def _read_free_text(
        self, scanner: Scanner, piece: bytes, last: bool, cut: bool
    ) -> tuple["CallReading", bytes]:
        text, scanner = self.pending + piece, scanner.feed(piece)
        opener = self.tools.format.opener.encode()
        if scanner.matches:
            call = b"".join(scanner.matches[0])
            shown = _before(call, text)
            return replace(self, stage="head", pending=b"", content=shown), call.removeprefix(
                opener
            )
        # An opener that was cut is no content, but the start of a bare head may be any word.
        is_whole = last and not (cut and scanner.pending and opener.startswith(scanner.pending))
        shown = text if is_whole else _before(scanner.pending, text)
        return replace(self, scanner=scanner, pending=text[len(shown) :], content=shown), b""

    def _read_content(self, piece: bytes, last: bool, cut: bool) -> tuple["CallReading", bytes]:
        text, opening = self.pending + piece, None
        if self.stage == "start":
            opening = self.tools.opener.match(text, len(text) - len(text.lstrip()), partial=True)
        at = opening.start() if opening else len(text)
        shown = text[:at].rstrip()  # Spaces before a call are no content.
        if opening and not opening.partial:
            head = opening.end() if self.tools.format.opener else at
            return replace(self, stage="head", pending=b"", content=shown), text[head:]
        if last and not (cut and at < len(text)):  # Nor is the start of a call that was cut.
            shown = text
        stage = "content" if shown else self.stage
        return replace(self, stage=stage, pending=text[len(shown) :], content=shown), b""

    def _read_head(self, piece: bytes) -> tuple["CallReading", bytes]:
        text = self.pending + piece
        if not (head := self.tools.head.search(text)):
            return replace(self, pending=text), b""
        name = head["name"].decode()
        state = replace(
            self,
            stage="arguments",
            pending=b"",
            count=self.count + 1,
            tool=name,
            json=JsonText(),
            translator=self.tools.translator(name),
            calls=(*self.calls, CallPart(self.count, name, b"")),
            after_head=text[head.end() :],
        )
        return state, state.after_head

    def _read_arguments(self, piece: bytes) -> tuple["CallReading", bytes]:
        assert self.json and self.tool
        translator, after = self.translator, b""
        if translator:
            translator, piece, after = translator.feed(piece)
        json, rest = self.json.feed(piece if self.json.text else piece.lstrip())
        part = CallPart(self.count - 1, self.tool, json.text[len(self.json.text) :])
        stage: Literal["head", "arguments"] = "head" if json.mode == "ended" else "arguments"
        state = replace(
            self, stage=stage, json=json, translator=translator, calls=(*self.calls, part)
        )
        return state, rest + after


def _before(call: bytes, text: bytes) -> bytes:
    """Blanks before a call are no content. An endless run of them is not held back, though."""
    text = text.removesuffix(call)
    return text[: max(len(text.rstrip()), len(text) - _MOST_BLANKS)]
