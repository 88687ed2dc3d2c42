"""The Lark grammars of a reply's calls, and of text that does not start as they do."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from llguidance import regex_to_lark

from constraints.schema.grammar import Grammars
from constraints.schema.patterns import literal
from constraints.schema.walk import TYPES, Schema, type_of
from constraints.tools.formats import WRITTEN_ID, CallFormat
from constraints.tools.notations import JSON, Tags, TextKinds
from constraints.tools.rules import ANY_TEXT, Rules, quoted
from constraints.tools.values import Values, constant_schema, python_words, text_limits

_OTHER_TAG = r"\w{1,64}"


@dataclass(frozen=True)
class Parameter:
    name: str | None
    """None stands for any number of them, of any name."""
    schema: Schema
    types: frozenset[str]
    required: bool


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


def parameters_of(masked: Schema) -> list[Parameter]:
    """Those that any alternative declares, and then any others."""
    definitions = masked.get("$defs", {})
    objects = [shape for leaf in _alternatives(masked, definitions) for shape in _shapes(leaf)]
    names: list[str | None] = [
        *dict.fromkeys(name for shape in objects for name in shape.get("properties", ()))
    ]
    parameters = []
    for name in [*names, None]:
        options = [option for shape in objects for option in _members(shape, name)]
        if leaves := _alternatives({"anyOf": options}, definitions):
            schema = leaves[0] if len(leaves) == 1 else {"anyOf": leaves}
            if all("enum" in leaf or leaf.get("type") == ["null"] for leaf in leaves):
                schema = {"enum": [value for leaf in leaves for value in leaf.get("enum", [None])]}
            required = all(name in shape.get("required", ()) for shape in objects)
            types = frozenset(kind for leaf in leaves for kind in _types(leaf))
            parameters.append(Parameter(name, schema | {"$defs": definitions}, types, required))
    return parameters


def text_kinds(masked: Schema) -> TextKinds:
    return {None: frozenset(TYPES)} | {
        parameter.name: parameter.types for parameter in parameters_of(masked)
    }


def _shapes(leaf: Schema) -> list[Schema]:
    """An object that admits few values, such as an empty one, comes as an enum."""
    return list(map(constant_schema, leaf["enum"])) if "enum" in leaf else [leaf]


def _members(shape: Schema, name: str | None) -> list[Any]:
    if name in shape.get("properties", ()):
        return [shape["properties"][name]]
    return [*shape.get("patternProperties", {}).values(), shape.get("additionalProperties", True)]


def _alternatives(schema: Any, definitions: Schema, seen: tuple[str, ...] = ()) -> list[Schema]:
    if isinstance(schema, bool):
        return [{"type": sorted(TYPES)}] * schema
    if reference := schema.get("$ref"):
        target = reference not in seen and definitions[reference.rpartition("/")[2]]
        return _alternatives(target, definitions, (*seen, reference))
    if "anyOf" in schema:
        return [leaf for part in schema["anyOf"] for leaf in _alternatives(part, definitions, seen)]
    return [] if schema.get("allOf") == [False] else [schema]


def _types(leaf: Schema) -> Iterator[str]:
    if "enum" in leaf:
        yield from map(type_of, leaf["enum"])
        return
    stated = leaf.get("type", TYPES)
    for kind in [stated] if isinstance(stated, str) else stated:
        yield "number" if kind == "integer" else kind
