"""The ways in which families write a call's arguments. A reply gives all of them out as JSON."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

PYTHON_CONSTANTS = {"True": True, "False": False, "None": None}
"""As Jinja and Python write them. Every notation but JSON takes these too."""
BARE_KEY = r"([A-Za-z0-9_.$@-]|[^\x00-\x7F])+"


@dataclass(frozen=True)
class Brackets:
    """Values that nest as JSON's do."""

    quotes: tuple[str, ...] = ('"',)
    is_raw: bool = False
    """A string has no escapes, and so cannot hold its own quote."""
    bare_keys: Literal["none", "outer", "all"] = "none"
    outer: str = "{:}"
    """What opens the arguments, what follows each one's key, and what closes them."""
    space: str = " "

    def is_bare(self, *, is_outer: bool) -> bool:
        return self.bare_keys == "all" or (is_outer and self.bare_keys == "outer")

    def marks(self, *, is_outer: bool) -> list[str]:
        return list(self.outer if is_outer else "{:}")

    def string(self, text: str, quote: str = "") -> str:
        quote = quote or self.quotes[0]
        inside = text if self.is_raw else json.dumps(text, ensure_ascii=False)[1:-1]
        if quote == "'":
            inside = re.sub(r"\\.|'", lambda m: {'\\"': '"', "'": "\\'"}.get(m[0], m[0]), inside)
        return quote + inside + quote

    def keys(self, key: str, *, is_outer: bool) -> list[str]:
        """Each of its spellings."""
        if self.is_bare(is_outer=is_outer) and re.fullmatch(BARE_KEY, key):
            return [key]
        return [self.string(key, quote) for quote in self.quotes]

    def write(self, value: Any, *, is_outer: bool = True) -> str:
        comma = f",{self.space}"
        if isinstance(value, Mapping):
            opening, colon, closing = self.marks(is_outer=is_outer)
            colon += self.space * (colon == ":")
            members = (
                self.keys(key, is_outer=is_outer)[0] + colon + self.write(member, is_outer=False)
                for key, member in value.items()
            )
            return opening + comma.join(members) + closing
        if isinstance(value, list):
            return f"[{comma.join(self.write(item, is_outer=False) for item in value)}]"
        if isinstance(value, str):
            return self.string(value)
        return repr(value) if self == PYTHON else json.dumps(value)


@dataclass(frozen=True)
class Tags:
    """Each argument stands in tags of its own. A string has no quotes, and the rest is JSON."""

    key_start: str
    key_end: str
    value_start: str
    value_end: str
    end: str
    gap: str = ""

    def write(self, values: Mapping[str, Any]) -> str:
        texts = (v if isinstance(v, str) else JSON.write(v) for v in values.values())
        tagged = (
            f"{self.key_start}{key}{self.key_end}{self.value_start}{text}{self.value_end}{self.gap}"
            for key, text in zip(values, texts, strict=True)
        )
        return "".join(tagged) + self.end

    @property
    def before_value(self) -> str:
        """A regex, whose group is the key."""
        gap = rf"\s*{re.escape(self.value_start)}" if self.value_start else ""
        return f"{re.escape(self.key_start)}([^>]*){re.escape(self.key_end)}{gap}"


Notation: TypeAlias = Brackets | Tags

JSON = Brackets()
PYTHON = Brackets(('"', "'"), bare_keys="outer", outer="(=)")
GEMMA = Brackets(('<|"|>',), is_raw=True, bare_keys="all", space="")
QWEN = Tags("<parameter=", ">\n", "", "\n</parameter>", "</function>", gap="\n")
GLM = Tags("<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>", "</tool_call>")
