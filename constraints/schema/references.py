"""allOf, oneOf and not across references, which the normal form leaves as they are."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial, reduce
from typing import Any

from jsonschema_rs import CanonicalSchema, canonicalize
from jsonschema_rs import canonical as views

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
