"""From jsonschema-rs's normal form to a schema that llguidance takes.

The normal form has already rewritten oneOf, not, if and dependencies as plain alternatives, except
across references. What remains beyond the mask is left out, and the value is marked as held.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from jsonschema_rs import CanonicalSchema
from jsonschema_rs import canonical as views
from jsonschema_rs.canonical import CanonicalizationError

from constraints.schema.definitions import with_definitions
from constraints.schema.holds import Holds, IfAny, Named, Pending, Step, resolve
from constraints.schema.numbers import lower_number, writable
from constraints.schema.objects import Lowered, lower_object
from constraints.schema.order import Document, Place
from constraints.schema.references import References
from constraints.schema.strings import lower_string
from constraints.schema.walk import Schema

# Recursive schemas can be combined without end.
_MOST_DERIVED = 100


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

    def _lower(self, node: CanonicalSchema | None, place: Place) -> Lowered:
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
                return self._lower(body, place)
            case views.ConstView(value):
                return {"enum": writable([value])}, False
            case views.EnumView(values):
                return {"enum": writable(values)}, False
            case views.StringView():
                return lower_string(view)
            case views.IntegerView() | views.NumberView():
                return lower_number(view)
            case views.ArrayView():
                return self._array(view, place.item())
            case views.ObjectView():
                return lower_object(view, place, self._lower)
            case views.AnyOfView(branches):
                return self._any_of(branches, place)
            case views.ReferenceView(uri):
                target = partial(self._lower, self._references.target(node), self._document.at(uri))
                return self._define(uri, target)
            case views.AllOfView() | views.OneOfView() | views.NotView():
                return self._define(node, partial(self._across_references, node, place))
        return True, True

    def _define(self, key: object, lower: Callable[[], Lowered]) -> Lowered:
        if key not in self._names:
            self._names[key] = f"d{len(self._names)}"
            self._unlowered.append((self._names[key], lower))
        return {"$ref": f"#/$defs/{self._names[key]}"}, Named(self._names[key])

    def _across_references(self, node: CanonicalSchema, place: Place) -> Lowered:
        self._derived += 1
        for exact in (True, False) if self._derived <= _MOST_DERIVED else ():
            if (options := self._references.alternatives(node, exact=exact)) is not None:
                schema, holds = self._any_of(options, place)
                return schema, holds if exact else True
        match node.view():
            case views.OneOfView(branches):
                return self._any_of(branches, place)[0], True
            case views.AllOfView(branches):
                positive = (b for b in branches if not isinstance(b.view(), views.NotView))
                return self._lower(next(positive, None), place)[0], True
        return True, True

    def _any_of(self, branches: Sequence[CanonicalSchema], place: Place) -> Lowered:
        options = [self._lower(branch, place) for branch in branches]
        if self._narrow:
            options = [option for option in options if option[1] is not True] or options
        schema: Schema = {"anyOf": [option for option, _ in options]}
        unsure = [n for n, (_, holds) in enumerate(options) if holds is not False]
        if len(unsure) == 1:  # Such as an optional object: its first character settles the choice.
            kinds = [_kinds(self._references.target(branch)) for branch in branches]
            if not kinds.pop(unsure[0]).intersection(set().union(*kinds)):
                return schema, options[unsure[0]][1]
        return schema if options else False, IfAny(tuple(holds for _, holds in options))

    def _array(self, view: views.ArrayView, place: Place) -> Lowered:
        prefix, least = list(view.prefix_items), view.min_items or 0
        for wanted in view.contains if self._narrow else ():
            with suppress(CanonicalizationError):
                item = view.items.intersect(wanted.schema) if view.items else wanted.schema
                prefix += [item] * (1 if wanted.min_contains is None else wanted.min_contains)
                least = max(least, len(prefix))
        first = [self._lower(item, place) for item in prefix]
        items, item_holds = self._lower(view.items, place)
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
