"""The Lark grammars of a reply's calls, and of text that does not start as they do."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from llguidance import regex_to_lark

from constraints.literals import literal
from constraints.matcher import Grammars
from constraints.schema.walk import Schema
from constraints.tools.formats import WRITTEN_ID, CallFormat
from constraints.tools.notations import JSON, Tags
from constraints.tools.parameters import Parameter, parameters_of
from constraints.tools.rules import ANY_TEXT, Rules, quoted
from constraints.tools.values import Values, python_words, text_limits

_OTHER_TAG = r"\w{1,64}"


class CallGrammar:
    def __init__(
        self, format: CallFormat, special: Mapping[str, int], with_input: Collection[str]
    ) -> None:
        """`with_input` names the tools whose input `FreeInputs` has to find."""
        self._format = format
        self._with_input = with_input
        self._rules = Rules(special, one_line=not format.loose_head)

    def build(self, tools: Mapping[str, Schema], *, parallel: bool) -> Grammars:
        """Once calls have begun, the markers between and after them may be left out."""
        form, words, special = self._format, self._rules.words, self._rules.special
        calls = [f"{self._head(name)} {self._arguments(name, tools[name])}" for name in tools]
        between = f"{words(form.closer)} {words(form.between or '', form.all_markers)}"
        more = f"({between} call)*" if parallel and form.between else ""
        # Or a line break after the last call would be the start of another.
        blank = "SPACE?" * bool(more and form.between and form.between.startswith(f"{form.end}\n"))
        end = words(form.closer + form.end, form.all_markers)
        rules = [
            f"calls: {words(form.start)} call {more} {end} {blank}",
            f"call: ({' | '.join(calls)}) {_optional(form.optional_tail)} {quoted(form.tail)}",
        ]
        opened = f"SPACE? {words(form.opener)} calls"
        if (lead := special.get(form.optional_lead)) is not None:
            opened = f"<[{lead}]>? {opened}"
        lark = "\n".join([f"start: {opened}", *rules, *self._rules.lines])
        return [{"lark_grammar": lark}, *self._rules.grammars]

    def _head(self, name: str) -> str:
        form = self._format
        if form.loose_head:
            return f"/{regex_to_lark(form.head_pattern(literal(name)))}/ GAP?"
        if form.id_marker:
            before, _, after = form.head.partition("NAME")
            exact = self._rules.exact
            id_ = f"({exact(form.id_marker)} /{WRITTEN_ID}/)?"
            return f"{exact(before + name)} {id_} {exact(after)}"
        heads = (head.replace("NAME", name) for head in (form.head, *form.other_heads))
        return self._rules.add(*map(self._rules.exact, heads))

    def _arguments(self, name: str, schema: Schema) -> str:
        notation = self._format.arguments
        if isinstance(notation, Tags):
            return self._tags(notation, schema)
        if name in self._with_input:
            notation = replace(notation, quotes=notation.quotes[:1])
        return Values(self._rules, notation, schema).of(schema, is_outer=True)

    def _tags(self, tags: Tags, schema: Schema) -> str:
        rules, parameters = self._rules, parameters_of(schema)
        declared = [parameter.name for parameter in parameters if parameter.name is not None]
        value_start = f"SPACE? {rules.exact(tags.value_start)}" * bool(tags.value_start)
        required: list[str] = []
        optional: list[str] = []
        others: list[str] = []
        for parameter in parameters:
            name = parameter.name
            key = rules.other_than(_OTHER_TAG, declared) if name is None else quoted(name)
            tag = f"{rules.exact(tags.key_start)} {key} {rules.exact(tags.key_end)}"
            group = others if name is None else required if parameter.required else optional
            group.append(rules.add(f"{tag} {value_start} {self._tagged(tags, parameter)} SPACE?"))
        arguments = rules.in_any_order(required, optional, others, "", others_wait=True)
        return f"SPACE? {arguments} {'' if self._format.closer else rules.exact(tags.end)}"

    def _tagged(self, tags: Tags, parameter: Parameter) -> str:
        rules, schema = self._rules, parameter.schema
        if "string" in parameter.types:
            return rules.text_until(tags.value_end, text_limits(schema))
        value = rules.add(Values(rules, JSON, schema).of(schema), *python_words(schema))
        return f"{value} {rules.exact(tags.value_end)}"


def text_not_starting_with(pattern: str, special_ids: Collection[int]) -> Grammars:
    later = f"(<[{','.join(map(str, special_ids))}]> REST)*" if special_ids else ""
    text = f"{ANY_TEXT} & ~/\\s*({regex_to_lark(pattern)})(?s:.*)/"
    return [{"lark_grammar": f"start: TEXT {later}\nTEXT: {text}\nREST: {ANY_TEXT}"}]


def _optional(regex: str) -> str:
    return f"/{regex}/?" if regex else ""
