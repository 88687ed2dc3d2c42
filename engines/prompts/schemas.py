"""For templates that spell out a tool's arguments themselves, and lose what they do not expect.

The schema is rendered with a probe for each name and value. What does not come out is put into
the tool's description, since the mask will hold the model to it.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from engines.prompts.conversation import Json, Message
from engines.prompts.template import PROBE, Template
from engines.prompts.tools import NO_PARAMETERS, definition

_QUESTION = [Message("", "user", "a")]
# Definitions that use each other twice would grow without bound.
_MOST_GROWTH, _DEEPEST = 8, 32
_PLACE_CHARACTERS = 200
_DEFINITIONS = ("$defs", "definitions")
_NAMED = (*_DEFINITIONS, "properties", "patternProperties", "dependentSchemas")
_NESTED = re.compile(r"items|prefixItems|(any|one|all)Of|not|if|then|else|contains|\w+Properties")
_VALUED = re.compile(
    r"description|enum|const|default|pattern|format|multipleOf|uniqueItems|\$ref|dependentRequired"
    r"|(min|max|exclusiveM)\w+|propertyNames"
)
_SCALARS = re.compile("string|number|boolean|null")
_FIRST_PROBE = 8310 * 10**7  # Digits can stand for a name, a text or a number.
_PROBES = re.compile(r"8310\d{7}")


def showable(tool: Json, template: Template) -> tuple[Json, bool]:
    """With whether all of it reaches the prompt."""
    name, description, stated = tool["function"].values()
    schema = _inlined(stated) if template.hides_definitions else stated
    shown = template.trial(_QUESTION, [definition(name, description, schema)])
    if not shown:  # Some fail on as little as the type "null".
        schema, words = NO_PARAMETERS, f" Its parameters: {_json(stated)}"
    elif "".join(_json(schema).split()) in "".join(shown.split()):
        words = ""
    else:
        lost = "; ".join(_Probed(schema, description).lost_by(template))
        words = lost and f" More on its parameters: {lost}"
    is_whole = not words or PROBE in template.trial(_QUESTION, [definition(name, PROBE, schema)])
    return definition(name, description + words, schema), is_whole


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _inlined(root: Json) -> Json:
    """With its definitions in their places, and `X or null` as a nullable X."""
    budget = _MOST_GROWTH * len(_json(root))

    def meant(keyword: str, value: Any, path: tuple[str, ...]) -> Json | None:
        nonlocal budget
        if keyword != "$ref":
            others = [o for o in value if o != {"type": "null"}] if isinstance(value, list) else []
            if len(others) != 1 or not isinstance(others[0], dict):
                return None
            return others[0] | ({"nullable": True} if len(value) > 1 else {})
        if value in path or budget < 0:
            return None
        target: Any = root if str(value).startswith("#/") else None
        for step in str(value).split("/")[1:]:
            target = target.get(step) if isinstance(target, dict) else None
        budget -= len(_json(target))
        return target if isinstance(target, dict) else None

    def inline(schema: Any, path: tuple[str, ...]) -> Any:
        if not isinstance(schema, dict) or len(path) > _DEEPEST:
            return schema
        for keyword in filter(schema.__contains__, ("$ref", "anyOf", "allOf")):
            if (inner := meant(keyword, value := schema[keyword], path)) is not None:
                rest = {key: other for key, other in schema.items() if key != keyword}
                return inline(inner | rest, (*path, value if keyword == "$ref" else keyword))
        below = {"items": inline(schema["items"], (*path, "items"))} if "items" in schema else {}
        if isinstance(members := schema.get("properties"), dict):
            below["properties"] = {
                key: inline(value, (*path, key)) for key, value in members.items()
            }
        return schema | below

    inlined = inline(root, ())
    if budget < 0:
        return root
    bare = {key: value for key, value in inlined.items() if key not in _DEFINITIONS}
    return dict(inlined if '"$ref"' in _json(bare) else bare)


@dataclass(eq=False)
class _Piece:
    """An argument, or one of its keywords: what is put into words if anything in it is lost."""

    place: str
    schema: Any
    parent: "_Piece | None"

    def lineage(self) -> Iterator["_Piece"]:
        piece: _Piece | None = self
        while piece := piece and piece.parent:
            yield piece


class _Probed:
    def __init__(self, schema: Json, description: str) -> None:
        self._pieces: list[_Piece] = []
        """By the number of their probe."""
        self._names: dict[str, str] = {}
        self._typed = defaultdict[str, list[_Piece | None]](list)
        """Each use of a scalar type, with its piece if it is one of several."""
        own = {k: v for k, v in schema.items() if (k, v) != ("description", description)}
        self._schema = self._node(own, "", None, None)

    def lost_by(self, template: Template) -> Iterator[str]:
        def shown(schema: Any) -> str:
            return template.trial(_QUESTION, [definition("f", "", schema)])

        def named(text: str, *, in_json: bool = False) -> str:
            names = {k: _json(v)[1:-1] for k, v in self._names.items()} if in_json else self._names
            return _PROBES.sub(lambda probe: names.get(probe[0], probe[0]), text)

        def types_in(text: str) -> Counter[str]:
            return Counter(_SCALARS.findall(text.lower().replace("integer", "number")))

        # Gemma 4's drops an argument for its very name, so the real ones are tried too.
        probed = shown(self._schema)
        real = shown(json.loads(named(_json(self._schema), in_json=True)))
        words = partial(re.findall, r"\w+")
        dropped = Counter(words(named(probed))) - Counter(words(real))
        seen = {*_PROBES.findall(probed)}
        lost = [
            piece
            for probe, piece in ((str(_FIRST_PROBE + n), p) for n, p in enumerate(self._pieces))
            if probe not in seen or self._names.get(probe, probe) in dropped
        ]
        types = types_in(probed) - types_in(shown(NO_PARAMETERS))
        for kind, uses in self._typed.items():
            lost += filter(None, uses if types[kind] < len(uses) else ())
        places, covered = defaultdict[str, Json](dict), set(lost)
        for piece in lost:
            if covered.isdisjoint(piece.lineage()):
                places[piece.place] |= piece.schema if isinstance(piece.schema, dict) else {}
        return (f"{place or 'together'}: {_json(said)}" for place, said in places.items())

    def _node(self, node: Any, place: str, parent: _Piece | None, union: _Piece | None) -> Any:
        """Inside a union there is no place to name, so the whole of it is one piece."""
        if isinstance(node, list):
            return [self._node(each, place, parent, union) for each in node]
        if not isinstance(node, dict):
            return node
        probed = dict(node)
        for keyword, value in node.items():
            piece = union or _Piece(place, {keyword: value}, parent)
            if keyword == "properties" and isinstance(value, dict) and not union:
                probed[keyword] = dict(self._arguments(node, place, parent))
            elif keyword == "items" and isinstance(value, dict) and not union:
                probed[keyword] = self._node(value, f"{place[-_PLACE_CHARACTERS:]}[]", parent, None)
            elif keyword in _NAMED and isinstance(value, dict):
                named = ((self._probe(piece, k), v) for k, v in value.items())
                probed[keyword] = {k: self._node(v, place, parent, piece) for k, v in named}
            elif keyword == "required" and isinstance(value, list):
                known = members if isinstance(members := node.get("properties"), dict) else {}
                probed[keyword] = [k if str(k) in known else self._probe(piece) for k in value]
            elif _VALUED.fullmatch(keyword) and (value not in (None, "", {}) or keyword == "const"):
                probed[keyword] = self._values(value, piece)
            elif _NESTED.fullmatch(keyword):
                probed[keyword] = self._node(value, place, parent, piece)
            elif keyword == "nullable" and value is True:
                self._typed["null"].append(piece)
            elif keyword == "type" and not node.keys() & {"enum", "const"}:
                kinds = _SCALARS.findall(str(value).replace("integer", "number"))
                for kind in kinds:
                    self._typed[kind].append(piece if union or isinstance(value, list) else None)
        return probed

    def _arguments(
        self, node: Json, place: str, parent: _Piece | None
    ) -> Iterator[tuple[str, Any]]:
        listed = node.get("required")
        required = set(map(str, listed)) if isinstance(listed, list) else set()
        for name, member in node["properties"].items():
            own = f"{place[-_PLACE_CHARACTERS:]}.{name}" if place else name
            piece = _Piece(own + " (required)" * (name in required), member, parent)
            yield self._probe(piece, name), self._node(member, own, piece, None)

    def _values(self, value: Any, piece: _Piece) -> Any:
        if isinstance(value, list):
            return [self._values(each, piece) for each in value]
        return self._probe(piece) if isinstance(value, str) else int(self._probe(piece))

    def _probe(self, piece: _Piece, name: str | None = None) -> str:
        probe = str(_FIRST_PROBE + len(self._pieces))
        self._pieces.append(piece)
        if name is not None:
            self._names[probe] = name
        return probe
