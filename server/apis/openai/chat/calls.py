"""A call's deltas in the terms of its tool: a function's arguments, or a custom tool's input."""

import uuid
from collections.abc import Collection
from dataclasses import dataclass

from pydantic_core import from_json

from constraints.tools.plans import INPUT
from engines.types import CallDelta


@dataclass
class Call:
    id: str
    name: str
    is_custom: bool
    text: str = ""
    """The arguments or the input, so far."""
    _json: str = ""

    def add(self, arguments: str) -> str:
        """Returns what that adds to the text."""
        before = len(self.text)
        self._json += arguments
        if not self.is_custom:
            self.text = self._json
        elif self._json:
            # Half an escape at the end reads as no string at all.
            self.text = from_json(self._json, allow_partial="trailing-strings").get(
                INPUT, self.text
            )
        return self.text[before:]


class Calls:
    """Of one choice."""

    def __init__(self, custom_tools: Collection[str]) -> None:
        self._custom_tools = custom_tools
        self.made: list[Call] = []

    def add(self, delta: CallDelta) -> tuple[Call, str]:
        """The call that it belongs to, and its new text."""
        if delta.name:
            id_ = f"call_{uuid.uuid4().hex[:24]}"
            self.made.append(Call(id_, delta.name, delta.name in self._custom_tools))
        return self.made[-1], self.made[-1].add(delta.arguments)
