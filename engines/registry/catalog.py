"""Which names a request may use, and the model that each one means."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from engines.errors import UnknownModelError
from engines.loading.sources import plain_name
from engines.names import meant_by
from engines.options import DTYPES, ModelSpec, split_dtype

ANY_NAME, LATEST = "*", ":latest"
_LONGEST_NAME = 256  # Each event of a stream repeats it.


class Catalog:
    """The operator's list, and the pulled and created models that `pulled` finds at the moment."""

    def __init__(
        self, listed: Sequence[ModelSpec], pulled: Callable[[], Sequence[ModelSpec]] = tuple
    ) -> None:
        self.listed = listed
        self._pulled = pulled
        self._listed_names = _by_name(listed)
        self._last_pulled: Sequence[ModelSpec] | None = None
        self._all: dict[str, ModelSpec] = {}

    def all(self) -> Mapping[str, ModelSpec]:
        """By name and by alias. The listed ones come first, and win a name that both have."""
        if (specs := self._pulled()) is not self._last_pulled:
            listed = set(map(plain_name, self._listed_names))
            once = {plain_name(spec.name): spec for spec in specs}
            pulled = _by_name(spec for name, spec in once.items() if name not in listed)
            known = self._listed_names | pulled | self._listed_names
            self._all = {n: spec for n, spec in known.items() if n != ANY_NAME or spec.name == n}
            self._last_pulled = specs
        return self._all

    def resolve(self, name: str, *, or_any: bool = True) -> ModelSpec:
        if spec := self.find(name):
            return spec
        known = self.all()
        if "|" in name and self.find(name.partition("|")[0]):
            why = f": after a model's name and |, only a dtype may follow ({', '.join(DTYPES)})"
            raise UnknownModelError(name, list(known), why)
        if or_any and ANY_NAME in self._listed_names and len(name) <= _LONGEST_NAME:
            return self._listed_names[ANY_NAME]
        raise UnknownModelError(name, list(known))

    def find(self, name: str) -> ModelSpec | None:
        """By one of its own names, and never through the alias for any."""
        if name in self._listed_names:
            return self._listed_names[name]
        known = self.all()
        spellings = {plain_name(own): spec for own, spec in known.items()} | dict(known)
        # Ollama's clients add and drop this tag as they please.
        tagged = (name, name.removesuffix(LATEST), name + LATEST)
        names = (*tagged, *map(plain_name, tagged))
        found = (how(each, spellings) for how in (_find, _find_loosely) for each in names)
        return next(filter(None, found), None)


def _find(name: str, known: Mapping[str, ModelSpec]) -> ModelSpec | None:
    if name in known:
        return known[name]
    base, dtype = split_dtype(name)
    if dtype is None or base not in known:
        return None
    spec = known[base]
    if dtype == spec.dtype:
        return spec
    variant = spec.with_dtype(dtype)
    return known.get(variant.name, variant)


def _find_loosely(name: str, known: Mapping[str, ModelSpec]) -> ModelSpec | None:
    base, dtype = split_dtype(name)
    for typed, suffix in {name: "", base: f"|{dtype}" if dtype else ""}.items():
        meant = meant_by(typed, known)
        if len({known[own].name for own in meant}) == 1:
            return _find(meant[0] + suffix, known)
    return None


def _by_name(specs: Iterable[ModelSpec]) -> dict[str, ModelSpec]:
    return {name: spec for spec in specs for name in (spec.name, *spec.aliases)}
