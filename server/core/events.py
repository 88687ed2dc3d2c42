"""What a reply is made of, in no API's terms. Each choice has its events in order."""

from dataclasses import dataclass, field
from typing import Literal

from pydantic_core import from_json

from constraints.tools.plans import INPUT
from engines.types import Finish, Token
from server.http.wire import Json
from tokenizers_ext.token_bytes import display

Reason = Literal["end", "stop", "calls", "limit", "context"]
"""The last two leave a reply incomplete. A stop that cuts a call or a constraint is "limit"."""


@dataclass
class Call:
    """It grows as the reply goes on."""

    id: str
    number: int
    name: str
    takes_text: bool
    text: str = ""
    """The arguments as JSON, or the input of a tool that takes text."""
    _json: str = ""

    def add(self, arguments: str) -> str:
        """Returns what that adds to the text."""
        before = len(self.text)
        self._json += arguments
        if not self.takes_text:
            self.text = self._json
        elif self._json:
            # Half an escape at the end reads as no string at all.
            self.text = from_json(self._json, allow_partial="trailing-strings").get(
                INPUT, self.text
            )
        return self.text[before:]


@dataclass(frozen=True)
class Thought:
    choice: int
    text: str


@dataclass(frozen=True)
class Text:
    choice: int
    text: str
    tokens: tuple[Token, ...] = ()
    """Only where logprobs were asked for."""


@dataclass(frozen=True)
class CallText:
    choice: int
    call: Call
    text: str
    is_first: bool


@dataclass(frozen=True)
class End:
    choice: int
    reason: Reason
    finish: Finish

    @property
    def is_cut(self) -> bool:
        return self.reason in ("limit", "context")

    @property
    def stop(self) -> str | None:
        """The stop string that matched. A stop token has none."""
        return self.finish.stop if self.reason == "stop" else None


Event = Thought | Text | CallText | End


@dataclass
class Said:
    """One choice's events, folded."""

    thoughts: str = ""
    text: str = ""
    tokens: list[Token] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)

    def add(self, event: Event) -> None:
        match event:
            case Thought():
                self.thoughts += event.text
            case Text():
                self.text += event.text
                self.tokens += event.tokens
            case CallText(is_first=True):
                self.calls.append(event.call)


def logprob_entry(token: Token) -> Json:
    """As every API that has them spells one."""
    return _logprob(token) | {"top_logprobs": list(map(_logprob, token.alternatives))}


def _logprob(token: Token) -> Json:
    return {"token": display(token.piece), "logprob": token.logprob, "bytes": list(token.piece)}
