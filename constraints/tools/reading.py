"""Reads content and calls out of a reply. The grammar keeps the calls well-formed."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

from constraints.json_text import JsonText
from constraints.reading import CallPart
from constraints.tools.formats import CallFormat
from constraints.tools.tagged import TaggedArguments, TextKinds
from tokenizers_ext.stops import open_match


@dataclass(frozen=True)
class KnownTools:
    """What the reader knows of a request."""

    format: CallFormat
    heads: Mapping[bytes, str]
    """Each tool's name by its head."""
    text_kinds: Mapping[str, TextKinds]
    openers: tuple[bytes, ...]
    only_at_start: bool


@dataclass(frozen=True)
class CallReading:
    tools: KnownTools
    stage: Literal["start", "content", "head", "arguments"] = "start"
    pending: bytes = b""
    count: int = 0
    tool: str | None = None
    json: JsonText | None = None
    tagged: TaggedArguments | None = None
    content: bytes = b""
    calls: tuple[CallPart, ...] = ()

    def feed(self, piece: bytes, *, last: bool = False) -> "CallReading":
        json = self.json._replace(closed=()) if self.json and self.stage == "arguments" else None
        state = replace(self, content=b"", calls=(), json=json)
        if state.stage in ("start", "content"):
            state, piece = state._read_content(piece, last)
        while piece:
            state, piece = (
                state._read_head(piece) if state.stage == "head" else state._read_arguments(piece)
            )
        return state

    def _read_content(self, piece: bytes, last: bool) -> tuple["CallReading", bytes]:
        text, openers = self.pending + piece, self.tools.openers
        if not self.tools.only_at_start:
            found = [at for opener in openers if (at := text.find(opener)) >= 0]
            cut = min(found or [open_match(text, opener) for opener in openers])
        elif self.stage == "start":
            bare = text.lstrip()
            found = [0] * bare.startswith(openers)
            cut = 0 if found or any(opener.startswith(bare) for opener in openers) else len(text)
        else:
            found, cut = [], len(text)
        # Spaces before a call are no content.
        shown = text if last and not found else text[:cut].rstrip()
        if found:
            return replace(self, stage="head", pending=b"", content=shown), text[cut:]
        stage = "content" if shown else self.stage
        rest = text[len(shown) :]
        return replace(self, stage=stage, pending=rest, content=shown), b""

    def _read_head(self, piece: bytes) -> tuple["CallReading", bytes]:
        text = self.pending + piece
        for head, name in self.tools.heads.items():
            if (at := text.find(head)) >= 0:
                is_tagged = self.tools.format.tagged_arguments
                state = replace(
                    self,
                    stage="arguments",
                    pending=b"",
                    count=self.count + 1,
                    tool=name,
                    json=JsonText(),
                    tagged=TaggedArguments(self.tools.text_kinds[name]) if is_tagged else None,
                    calls=(*self.calls, CallPart(self.count, name, b"")),
                )
                return state, text[at + len(head) :]
        return replace(self, pending=text), b""

    def _read_arguments(self, piece: bytes) -> tuple["CallReading", bytes]:
        assert self.json and self.tool
        tagged, after = self.tagged, b""
        if tagged:
            tagged, piece, after = tagged.feed(piece)
        json, rest = self.json.feed(piece)
        part = CallPart(self.count - 1, self.tool, json.text[len(self.json.text) :])
        stage: Literal["head", "arguments"] = "head" if json.mode == "ended" else "arguments"
        state = replace(self, stage=stage, json=json, tagged=tagged, calls=(*self.calls, part))
        return state, rest + after
