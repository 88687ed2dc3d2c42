"""Builds one Lark grammar for llguidance, rule by rule."""

import json
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from llguidance import regex_to_lark

from constraints.schema.grammar import WHITESPACE, json_grammar
from constraints.schema.patterns import literal
from constraints.schema.walk import Schema

BITS = 64
"""Of a rule's parameter, which has one for each member that has been written."""
ANY_TEXT = "/(?s:.*)/"


def quoted(text: str) -> str:
    """As a Lark literal."""
    return json.dumps(text, ensure_ascii=False).replace("\x7f", r"\u007f") if text else ""


def one_of(texts: Iterable[str]) -> str:
    """The inside of a Lark regex."""
    return regex_to_lark("|".join(map(literal, texts)))


def free_of(markers: Collection[str]) -> str:
    either = one_of(filter(None, markers))
    return f"{ANY_TEXT} & ~/(?s:.*)({either})(?s:.*)/" if either else ANY_TEXT


class Rules:
    def __init__(self, special: Mapping[str, int], *, one_line: bool) -> None:
        """`special` has the ids of special tokens. A marker may be one, or be spelled out."""
        self.special = special
        self._one_line = one_line
        self.lines = [f"GAP: /{' ' if one_line else WHITESPACE}/", r"SPACE: /[ \n]{1,2}/"]
        self.grammars: list[dict[str, Any]] = []
        """The JSON grammars that the rules name."""
        self._known: dict[str, str] = {}
        self._count = 0

    def name(self) -> str:
        self._count += 1
        return f"rule_{self._count}"

    def add(self, *options: str) -> str:
        name = self.name()
        self.lines.append(f"{name}: {' | '.join(options)}")
        return name

    def terminal(self, definition: str) -> str:
        if definition not in self._known:
            self._known[definition] = name = self.name().upper()
            self.lines.append(f"{name}: {definition}")
        return self._known[definition]

    def other_than(self, pattern: str, texts: Collection[str]) -> str:
        return self.terminal(f"/{pattern}/" + f" & ~/{one_of(texts)}/" * bool(texts))

    def exact(self, text: str) -> str:
        markers = "|".join(map(re.escape, self.special)) or "(?!)"
        return " ".join(
            f"({quoted(part)} | <[{self.special[part]}]>)" if part in self.special else quoted(part)
            for part in re.split(f"({markers})", text)
        )

    def words(self, text: str, optional: Collection[str] = ()) -> str:
        """Each space or line break in it may be the other, or doubled, or missing."""
        parts = filter(None, re.split(r"(\s|<[^<>]+>)", text))
        return " ".join(
            "SPACE?" if part.isspace() else f"({self.exact(part)}){'?' * (part in optional)}"
            for part in parts
        )

    def text_until(self, end: str, limits: Iterable[str] = ()) -> str:
        """Raw text, and the marker that ends it. `limits` are regexes that the text keeps to."""
        text = self.terminal(" & ".join([free_of([end]), *limits]))
        spelled = self.name()
        self.lines.append(f"{spelled}[lazy]: {text} {quoted(end)}")
        token = self.special.get(end)
        return spelled if token is None else self.add(spelled, f"{text} <[{token}]>")

    def in_any_order(
        self,
        required: Sequence[str],
        optional: Sequence[str],
        others: Sequence[str],
        between: str,
        *,
        others_wait: bool = False,
    ) -> str:
        """Each of the required ones once, the optional at most once, and others at will."""
        members = [*required, *optional]
        once, many = members[:BITS], members[BITS:]
        if not (once or others):
            return ""
        first, rest = self.name(), self.name()
        options = [f"{m} {rest}::set_bit({n}) %if bit_clear({n})" for n, m in enumerate(once)]
        is_whole = f" %if is_ones([0:{min(len(required), BITS)}])" if required else ""
        options += (f"{member} {rest}::_" for member in many)
        options += (f"{other} {rest}::_{is_whole * others_wait}" for other in others)
        has_room = "" if others or many else f" %if not(is_ones([0:{len(once)}]))"
        self.lines.append(f"{first}::_ : {' | '.join(options)}")
        self.lines.append(f'{rest}::_ : {between} {first}::_{has_room} | ""{is_whole}')
        return self.add(f"{first}::0x0") + ("" if required else "?")

    def json(self, schema: Schema) -> str:
        """Left to llguidance, whose objects have a fixed order."""
        if (key := json.dumps(schema)) not in self._known:
            self._known[key] = f"@json_{len(self.grammars)}"
            self.grammars.append(
                json_grammar(schema, self._known[key][1:], one_line=self._one_line)
            )
        return self._known[key]
