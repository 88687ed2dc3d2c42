"""The Lark grammar of a reply that may call tools."""

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from llguidance import regex_to_lark

from constraints.matcher import Grammars
from constraints.schema.grammar import json_grammar
from constraints.schema.strings import literal
from constraints.schema.walk import Schema
from constraints.tools.formats import FUNCTION_END, PARAMETER, PARAMETER_END, CallFormat
from constraints.tools.parameters import Parameter, parameters_of

_ANY = "/(?s:.*)/"


class CallGrammar:
    def __init__(self, format: CallFormat, special: Mapping[str, int]) -> None:
        """`special` has the ids of special tokens. A marker may be one, or be spelled out."""
        self._format = format
        self._special = special
        self._rules: list[str] = []
        self._inner: list[dict[str, Any]] = []

    def build(self, tools: Mapping[str, Schema], *, text_first: bool, parallel: bool) -> Grammars:
        form = self._format
        calls = [self._call(name, schema) for name, schema in tools.items()]
        more = f"({self._words(form.between)} call)*" if parallel and form.between else ""
        rules = [
            f"calls: {self._words(form.start)} call {more} {self._words(form.end)}",
            f"call: ({' | '.join(calls)}) {_optional(form.optional_tail)} {_text(form.tail)}",
        ]
        opened = f"SPACE? {self._words(form.opener)} calls"
        if (lead := self._special.get(form.optional_lead)) is not None:
            opened = f"<[{lead}]>? {opened}"
        if text_first:
            rules.append(f"TEXT: {_free_of([form.opener, *form.markers])}")
            rules.append(f"opening[lazy]: TEXT {_text(form.opener)}")
            token = self._special.get(form.opener)
            opened = "TEXT | opening calls" + (
                "" if token is None else f" | TEXT <[{token}]> calls"
            )
        lark = "\n".join([f"start: {opened}", *rules, *self._rules, r"SPACE: /[ \n]/"])
        return [{"lark_grammar": lark}, *self._inner]

    def _call(self, name: str, schema: Schema) -> str:
        head = _text(self._format.head_of(name))
        if not self._format.tagged_arguments:
            return f"{head} {self._json(schema)}"
        tags = " ".join(map(self._parameter, parameters_of(schema)))
        return f"{head} {tags} {_text(FUNCTION_END)}"

    def _parameter(self, parameter: Parameter) -> str:
        rule = f"value_{len(self._rules)}"
        if "string" in parameter.types:
            end = _text(PARAMETER_END)
            self._rules.append(f"{rule}[lazy]: {rule.upper()} {end}")
            limits = [_free_of([PARAMETER_END]), *_text_limits(parameter.schema)]
            self._rules.append(f"{rule.upper()}: {' & '.join(limits)}")
        else:
            self._rules.append(f"{rule}: {self._json(parameter.schema)} {_text(PARAMETER_END)}")
        if parameter.name is None:
            return f'(/{PARAMETER}\\w{{1,64}}>\\n/ {rule} "\\n")*'
        tag = _text(f"{PARAMETER}{parameter.name}>\n")
        return f'({tag} {rule} "\\n"){"" if parameter.required else "?"}'

    def _json(self, schema: Schema) -> str:
        if schema.get("enum") == [{}]:
            return _text("{}")
        self._inner.append(json_grammar(schema, f"json_{len(self._inner)}", one_line=True))
        return f"@{self._inner[-1]['name']}"

    def _words(self, text: str) -> str:
        """Each space or line break in it may be the other, or be missing."""
        parts = []
        for word in filter(None, re.split(r"(\s|</?\w+>)", text)):
            if word in self._special:
                parts.append(f"({_text(word)} | <[{self._special[word]}]>)")
            else:
                parts.append("SPACE?" if word.isspace() else _text(word))
        return " ".join(parts)


def free_text(format: CallFormat) -> Grammars:
    """Text that opens no call."""
    terminal = _free_of([format.opener, *format.markers])
    if format.bare_start:
        terminal += f" & ~/\\s*{regex_to_lark(literal(format.bare_start))}(?s:.*)/"
    return [{"lark_grammar": f"start: TEXT\nTEXT: {terminal}"}]


def _free_of(markers: Collection[str]) -> str:
    either = regex_to_lark("|".join(map(literal, filter(None, markers))))
    return f"{_ANY} & ~/(?s:.*)({either})(?s:.*)/" if either else _ANY


def _text_limits(schema: Schema) -> Iterator[str]:
    """What a mask can do for a string without quotes. The validator does the rest."""
    if "enum" in schema:
        values: Sequence[Any] = schema["enum"]
        texts = (value if isinstance(value, str) else json.dumps(value) for value in values)
        yield f"/{regex_to_lark('|'.join(map(literal, texts)))}/"
    if schema.get("type") == "string":
        if schema.keys() & {"minLength", "maxLength"}:
            yield f"/(?s:.{{{schema.get('minLength', 0)},{schema.get('maxLength', '')}}})/"
        if anchored := re.fullmatch(
            r"\^((?:[^^$]|(?<=\[)\^|\$(?=.*\]))*)\$", schema.get("pattern", "")
        ):
            yield f"/{regex_to_lark(anchored[1], 'dw')}/"


def _text(text: str) -> str:
    return json.dumps(text, ensure_ascii=False) if text else ""


def _optional(regex: str) -> str:
    return f"/{regex}/?" if regex else ""
