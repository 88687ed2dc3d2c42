"""The Lark grammar of a reply that may call tools."""

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import jsonschema_rs as rs
from llguidance import regex_to_lark

from constraints.literals import literal
from constraints.matcher import Grammars
from constraints.schema.grammar import in_rust
from constraints.schema.walk import Schema
from constraints.tools.any_order import Rules, quoted
from constraints.tools.formats import (
    FUNCTION_END,
    PARAMETER,
    PARAMETER_END,
    PYTHON_CONSTANTS,
    CallFormat,
)
from constraints.tools.parameters import Parameter, parameters_of

_ANY = "/(?s:.*)/"


class CallGrammar:
    def __init__(self, format: CallFormat, special: Mapping[str, int]) -> None:
        """`special` has the ids of special tokens. A marker may be one, or be spelled out."""
        self._format = format
        self._special = special
        self._rules = Rules(one_line=not format.loose_head)

    def build(self, tools: Mapping[str, Schema], *, text_first: bool, parallel: bool) -> Grammars:
        form = self._format
        calls = [self._call(name, schema) for name, schema in tools.items()]
        more = f"({self._words(form.between)} call)*" if parallel and form.between else ""
        # Or a line break after the last call would be the start of another.
        blank = "SPACE?" * bool(more and form.between and form.between.startswith(f"{form.end}\n"))
        rules = [
            f"calls: {self._words(form.start)} call {more} {self._words(form.end)} {blank}",
            f"call: ({' | '.join(calls)}) {_optional(form.optional_tail)} {quoted(form.tail)}",
        ]
        opened = f"SPACE? {self._words(form.opener)} calls"
        if (lead := self._special.get(form.optional_lead)) is not None:
            opened = f"<[{lead}]>? {opened}"
        if text_first:
            rules.append(f"TEXT: {_free_of([form.opener, *form.markers])}")
            rules.append(f"opening[lazy]: TEXT {quoted(form.opener)}")
            token = self._special.get(form.opener)
            opened = "TEXT | opening calls" + (
                "" if token is None else f" | TEXT <[{token}]> calls"
            )
        lark = "\n".join([f"start: {opened}", *rules, *self._rules.lines, r"SPACE: /[ \n]/"])
        return [{"lark_grammar": lark}, *self._rules.grammars]

    def _call(self, name: str, schema: Schema) -> str:
        head = f"/{regex_to_lark(self._format.head_pattern(literal(name)))}/"
        if not self._format.tagged_arguments:
            return f"{head} {'GAP?' * bool(self._format.loose_head)} {self._rules.value(schema)}"
        tags = [(parameter, self._tag(parameter)) for parameter in parameters_of(schema)]
        arguments = self._rules.in_any_order(
            [tag for parameter, tag in tags if parameter.name is not None and parameter.required],
            [
                tag
                for parameter, tag in tags
                if parameter.name is not None and not parameter.required
            ],
            [tag for parameter, tag in tags if parameter.name is None],
            between="",
        )
        return f"{head} {arguments} {quoted(FUNCTION_END)}"

    def _tag(self, parameter: Parameter) -> str:
        rules, end = self._rules, quoted(PARAMETER_END)
        if "string" in parameter.types:
            value = rules.name()
            limits = [_free_of([PARAMETER_END]), *_text_limits(parameter.schema)]
            rules.lines.append(f"{value}[lazy]: {value.upper()} {end}")
            rules.lines.append(f"{value.upper()}: {' & '.join(limits)}")
        else:
            words = (w for w, v in PYTHON_CONSTANTS.items() if rs.is_valid(parameter.schema, v))
            value = f"{rules.add(rules.value(parameter.schema), *map(quoted, words))} {end}"
        tag = quoted(f"{PARAMETER}{parameter.name}>\n")
        if parameter.name is None:
            tag = f"/{PARAMETER}\\w{{1,64}}>\\n/"
        return rules.add(f'{tag} {value} "\\n"')

    def _words(self, text: str) -> str:
        """Each space or line break in it may be the other, or be missing."""
        parts = []
        for word in filter(None, re.split(r"(\s|</?\w+>)", text)):
            if word in self._special:
                parts.append(f"({quoted(word)} | <[{self._special[word]}]>)")
            else:
                parts.append("SPACE?" if word.isspace() else quoted(word))
        return " ".join(parts)


def free_text(format: CallFormat) -> Grammars:
    """Text that opens no call, of any name."""
    terminal = _free_of([format.opener, *format.markers])
    if not format.opener:
        terminal += " & " + _not_starting_with(format.head_pattern('[^"]*'))
    return [{"lark_grammar": f"start: TEXT\nTEXT: {terminal}"}]


def text_not_starting_with(pattern: str) -> Grammars:
    return [{"lark_grammar": f"start: TEXT\nTEXT: {_ANY} & {_not_starting_with(pattern)}"}]


def _not_starting_with(pattern: str) -> str:
    return f"~/\\s*({regex_to_lark(pattern)})(?s:.*)/"


def _free_of(markers: Collection[str]) -> str:
    either = regex_to_lark("|".join(map(literal, filter(None, markers))))
    return f"{_ANY} & ~/(?s:.*)({either})(?s:.*)/" if either else _ANY


def _text_limits(schema: Schema) -> Iterator[str]:
    """What a mask can do for a string without quotes. The validator does the rest."""
    if "enum" in schema:
        values: Sequence[Any] = schema["enum"]
        texts = [value if isinstance(value, str) else json.dumps(value) for value in values]
        texts += (word for word, v in PYTHON_CONSTANTS.items() if any(v is own for own in values))
        yield f"/{regex_to_lark('|'.join(map(literal, texts)))}/"
    if schema.get("type") == "string":
        if schema.keys() & {"minLength", "maxLength"}:
            yield f"/(?s:.{{{schema.get('minLength', 0)},{schema.get('maxLength', '')}}})/"
        if anchored := re.fullmatch(
            r"\^((?:[^^$]|(?<=\[)\^|\$(?=.*\]))*)\$", schema.get("pattern", "")
        ):
            yield f"/{regex_to_lark(in_rust(anchored[1]), 'dw')}/"


def _optional(regex: str) -> str:
    return f"/{regex}/?" if regex else ""
