"""From jsonschema-rs's normal form to a schema that llguidance takes.

The normal form has already rewritten oneOf, not, if and dependencies as plain alternatives, except
across references. What remains beyond the mask is left out, and the value is marked as held.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial, reduce
from typing import Any

from jsonschema_rs import CanonicalSchema, canonicalize
from jsonschema_rs import canonical as views
from jsonschema_rs.canonical import CanonicalizationError

from constraints.schema.holds import Holds, IfAny, Named, Pending, Step, resolve
from constraints.schema.objects import Lowered, lower_object
from constraints.schema.scalars import lower_number, lower_string, writable
from constraints.schema.walk import Document, Location, Schema, subschemas

# Recursive schemas can be combined without end.
_MOST_DERIVED = 100
# Past this, a grammar is slow to build and to run, and the validator is the better way.
_MOST_ALTERNATIVES = 32
_DEEPEST = 8
# Operations times bytes of schema. Counted and not timed, so that a schema always has one mask.
_WORK = 4_000_000
_UNRESOLVED = (views.AllOfView, views.OneOfView, views.NotView, views.RawView)


Options = list[CanonicalSchema]


class _TooIntricateError(Exception):
    pass


class References:
    """allOf, oneOf and not across references, which the normal form leaves as they are."""

    def __init__(self, root: CanonicalSchema, size: int) -> None:
        """`size` is the schema's, in bytes. An operation may have to go through all of it."""
        self.root = root
        self._operations_left = {True: _WORK // size, False: _WORK // size}
        self._known: dict[tuple[CanonicalSchema, bool], Options | None] = {}

    def target(self, node: Any) -> CanonicalSchema:
        """What a reference stands for. Any other node stands for itself."""
        seen = set()
        while isinstance(view := node.view(), views.ReferenceView) and view.uri not in seen:
            seen.add(view.uri)
            node = node.definition(view.uri) or self.root
        target: CanonicalSchema = node
        return target

    def alternatives(self, node: CanonicalSchema, *, exact: bool) -> Options | None:
        """Unless `exact`, they may overlap and admit more."""
        if (node, exact) not in self._known:
            self._known[node, exact] = None
            with suppress(views.CanonicalizationError, _TooIntricateError):
                options = self._opened(node, exact, _DEEPEST)
                if not any(isinstance(option.view(), _UNRESOLVED) for option in options):
                    self._known[node, exact] = options
        return self._known[node, exact]

    def _opened(self, node: CanonicalSchema, exact: bool, depth: int) -> Options:
        if not depth:
            raise _TooIntricateError
        node = self.target(node)
        opened = partial(self._opened, exact=exact, depth=depth - 1)
        common = partial(self._pairwise, CanonicalSchema.intersect, exact)
        match node.view():
            case views.NotView(inner):
                anything = [canonicalize({}, draft=node.draft, validate_formats=True)]
                return self._less(anything, opened(inner)) if exact else anything
            case views.AllOfView(branches):
                return reduce(common, map(opened, branches))
            case views.OneOfView(branches) if exact:
                parts = list(map(opened, branches))
                rivals = (
                    [o for other in parts if other is not own for o in other] for own in parts
                )
                return _flat(
                    [o for pair in zip(parts, rivals, strict=True) for o in self._less(*pair)]
                )
            case views.AnyOfView(branches) | views.OneOfView(branches):
                return [option for branch in branches for option in opened(branch)]
        return [node]

    def _less(self, options: Options, others: Options) -> Options:
        for other in others:
            options = self._pairwise(CanonicalSchema.subtract, True, options, [other])
        return options

    def _pairwise(
        self,
        operation: Callable[..., CanonicalSchema],
        exact: bool,
        first: Options,
        second: Options,
    ) -> Options:
        self._operations_left[exact] -= len(first) * len(second)
        if self._operations_left[exact] < 0:
            raise _TooIntricateError
        return _flat([operation(one, other) for one in first for other in second])


class Lowering:
    def __init__(self, references: References, document: Document, *, narrow: bool = False) -> None:
        """A `narrow` schema gives up some valid values, to admit fewer invalid ones."""
        self._document = document
        self._narrow = narrow
        self._references = references
        self._names: dict[object, str] = {}
        self._derived = 0
        self._definitions: dict[str, Lowered] = {}
        self._unlowered: list[tuple[str, Callable[[], Lowered]]] = []
        schema, holds = self._lower(references.root, document.at("#"))
        while self._unlowered:
            name, lower = self._unlowered.pop()
            self._definitions[name] = lower()
        definitions = {name: defined for name, (defined, _) in self._definitions.items()}
        self.schema = with_definitions(schema, definitions)
        self.holds: Holds = resolve(holds, {n: held for n, (_, held) in self._definitions.items()})

    def _lower(self, node: CanonicalSchema | None, location: Location) -> Lowered:
        if node is None:
            return True, False
        match view := node.view():
            case views.TrueView():
                return True, False
            case views.FalseView():
                return False, False
            case views.MultiTypeView(types):
                return {"type": types}, False
            case views.TypedGroupView(_, body):
                return self._lower(body, location)
            case views.ConstView(value):
                return {"enum": writable([value])}, False
            case views.EnumView(values):
                return {"enum": writable(values)}, False
            case views.StringView():
                return lower_string(view)
            case views.IntegerView() | views.NumberView():
                return lower_number(view)
            case views.ArrayView():
                return self._array(view, location.item())
            case views.ObjectView():
                return lower_object(view, location, self._lower)
            case views.AnyOfView(branches):
                return self._any_of(branches, location)
            case views.ReferenceView(uri):
                target = partial(self._lower, self._references.target(node), self._document.at(uri))
                return self._define(uri, target)
            case views.AllOfView() | views.OneOfView() | views.NotView():
                return self._define(node, partial(self._across_references, node, location))
        return True, True

    def _define(self, key: object, lower: Callable[[], Lowered]) -> Lowered:
        if key not in self._names:
            self._names[key] = f"d{len(self._names)}"
            self._unlowered.append((self._names[key], lower))
        return {"$ref": f"#/$defs/{self._names[key]}"}, Named(self._names[key])

    def _across_references(self, node: CanonicalSchema, location: Location) -> Lowered:
        self._derived += 1
        for exact in (True, False) if self._derived <= _MOST_DERIVED else ():
            if (options := self._references.alternatives(node, exact=exact)) is not None:
                schema, holds = self._any_of(options, location)
                return schema, holds if exact else True
        match node.view():
            case views.OneOfView(branches):
                return self._any_of(branches, location)[0], True
            case views.AllOfView(branches):
                positive = (b for b in branches if not isinstance(b.view(), views.NotView))
                return self._lower(next(positive, None), location)[0], True
        return True, True

    def _any_of(self, branches: Sequence[CanonicalSchema], location: Location) -> Lowered:
        options = [self._lower(branch, location) for branch in branches]
        if self._narrow:
            options = [option for option in options if option[1] is not True] or options
        schema: Schema = {"anyOf": [option for option, _ in options]}
        unsure = [n for n, (_, holds) in enumerate(options) if holds is not False]
        if len(unsure) == 1:  # Such as an optional object: its first character settles the choice.
            kinds = [_kinds(self._references.target(branch)) for branch in branches]
            if not kinds.pop(unsure[0]).intersection(set().union(*kinds)):
                return schema, options[unsure[0]][1]
        return schema if options else False, IfAny(tuple(holds for _, holds in options))

    def _array(self, view: views.ArrayView, location: Location) -> Lowered:
        prefix, least = list(view.prefix_items), view.min_items or 0
        for wanted in view.contains if self._narrow else ():
            with suppress(CanonicalizationError):
                item = view.items.intersect(wanted.schema) if view.items else wanted.schema
                prefix += [item] * (1 if wanted.min_contains is None else wanted.min_contains)
                least = max(least, len(prefix))
        first = [self._lower(item, location) for item in prefix]
        items, item_holds = self._lower(view.items, location)
        schema: Schema = {"type": "array", "items": items, "minItems": least}
        if first:
            schema["prefixItems"] = [item for item, _ in first]
        if view.max_items is not None:
            schema["maxItems"] = view.max_items
        holds: dict[Step | None, Pending] = {n: held for n, (_, held) in enumerate(first)}
        is_loose = bool(view.contains) or view.distinctness != views.Distinctness.UNCONSTRAINED
        return schema, is_loose or holds | {None: item_holds}


def _kinds(node: CanonicalSchema) -> set[str]:
    """Which of arrays and objects it may admit."""
    match view := node.view():
        case views.ArrayView():
            return {"array"}
        case views.ObjectView():
            return {"object"}
        case views.MultiTypeView(types):
            return set(types)
        case views.StringView() | views.IntegerView() | views.NumberView():
            return set()
    is_scalar = isinstance(view, views.ConstView) and not isinstance(view.value, dict | list)
    return set() if is_scalar else {"array", "object"}


def with_definitions(root: Schema | bool, definitions: Mapping[str, Schema | bool]) -> Schema:
    """Without those that admit no value, which llguidance refuses."""
    schema: Schema = root if isinstance(root, dict) else {"allOf": [root]}
    if not definitions:
        return schema
    # From nothing upwards, so that a definition that can only go on for ever counts as empty too.
    filled: set[str] = set()
    while more := {n for n, d in definitions.items() if n not in filled and has_value(d, filled)}:
        filled |= more
    schema = schema | {"$defs": {name: definitions[name] for name in definitions if name in filled}}
    for _, node in subschemas(schema):
        if "$ref" in node and not has_value(node, filled):
            node["allOf"] = [False]
            del node["$ref"]
    return schema


def has_value(schema: Any, filled: Collection[str]) -> bool:
    if isinstance(schema, bool):
        return schema
    if "$ref" in schema:
        return schema["$ref"].rpartition("/")[2] in filled
    if schema.get("allOf") == [False]:
        return False
    if "anyOf" in schema:
        return any(has_value(option, filled) for option in schema["anyOf"])
    least, first = schema.get("minItems", 0), schema.get("prefixItems", [])
    items = [*first, schema.get("items", True)][:least]
    members = [schema["properties"][key] for key in schema.get("required", ())]
    return all(has_value(part, filled) for part in [*items, *members])


def _flat(nodes: Options) -> Options:
    options = []
    for node in nodes:
        match node.view():
            case views.AnyOfView(branches):
                options += branches
            case view if not isinstance(view, views.FalseView):
                options.append(node)
    if len(options) > _MOST_ALTERNATIVES:
        raise _TooIntricateError
    return options
