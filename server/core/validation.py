"""How every request body is read: strictly, with nothing dropped in silence."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
    model_validator,
)
from pydantic_core import ErrorDetails, PydanticCustomError, from_json

from engines.errors import RequestError, contradiction, invalid_value

_EMBEDDED_VALUES = 200_000
_ESCAPES = re.compile(rb"(?:\\\\|\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w)++|(\\u[dD][89a-fA-F]\w\w)")
_SURROGATE = re.compile(rb"\\u[dD]")
_UNSAID: tuple[Any, ...] = (None, "", [])
_QUOTING = ("invalid_schema", "invalid_grammar")  # Their keywords are no fields.
_NAMED_FIELD = re.compile(r"(?<=')[\w.]+(?=['\[])|\b\w+(?=\[\d)")

Integer = Annotated[
    int, BeforeValidator(lambda v: int(v) if isinstance(v, float) and v.is_integer() else v)
]
"""JSON has one kind of number, so 5.0 is 5."""
Count = Annotated[Integer, Field(ge=1)]
Flag = Annotated[bool, Field(strict=False)]
"""For what is only offered, where "false" is false."""
Json = dict[str, Any]
AsText = Annotated[str, BeforeValidator(lambda value: as_text(value))]
"""For what is only replayed or offered, where any JSON can stand as its text."""
T = TypeVar("T")
Many = Annotated[list[T], Field(fail_fast=True)]
"""Stops at the first bad item. A million errors would take seconds to build."""


@dataclass(frozen=True)
class Unbuilt:
    """A field that has an effect on other servers and would have none here."""

    neutral: tuple[Any, ...] = ()
    """Values that ask for nothing, besides null."""
    remedy: str = "Remove it."


@dataclass(frozen=True)
class Alias:
    """Another server's spelling of one of our fields."""

    path: str
    convert: Callable[[Any], Any] = lambda value: value
    """None asks for nothing."""


class Spellings(dict[str, str]):
    """The caller's names for our fields. All else speaks only of ours."""

    def of(self, field: str) -> str:
        for own, alias in self.items():
            field = re.sub(rf"^{re.escape(own)}(?![^.\[])", alias, field)
        return field

    def respell(self, error: RequestError) -> None:
        error.field = error.field and self.of(error.field)
        if error.code not in _QUOTING:
            error.args = (_NAMED_FIELD.sub(lambda found: self.of(found[0]), str(error)),)


def unbuilt_fields(names: str, *neutral: Any, remedy: str = Unbuilt.remedy) -> dict[str, Unbuilt]:
    return dict.fromkeys(names.split(), Unbuilt(neutral, remedy))


def unsupported(what: str, remedy: str, *place: str | int) -> PydanticCustomError:
    """For a validator to raise. `place` leads to the fault, inside the value being validated."""
    context = {"message": f"{what} is not supported. {remedy}", "place": place}
    return PydanticCustomError("unsupported", "{message}", context)


def missing(*place: str | int) -> PydanticCustomError:
    return PydanticCustomError("missing", "Field required", {"place": place})


def invalid_at(problem: str, *place: str | int) -> PydanticCustomError:
    return PydanticCustomError("invalid", "{message}", {"message": problem, "place": place})


class WireModel(BaseModel):
    model_config = ConfigDict(strict=True, extra="allow", allow_inf_nan=False, defer_build=True)

    harmless: ClassVar[frozenset[str]] = frozenset()
    """Fields that cannot change a reply."""
    unbuilt: ClassVar[Mapping[str, Unbuilt]] = {}
    aliases: ClassVar[Mapping[str, Alias]] = {}
    """Only of a whole body."""

    @classmethod
    def checked(cls, data: Json, spellings: Spellings | None = None) -> Self:
        """Notes in `spellings` the aliases that stand alone for their fields."""
        data, spellings = dict(data), Spellings() if spellings is None else spellings
        for name, alias in cls.aliases.items():
            if (given := data.pop(name, None)) is None or (value := alias.convert(given)) is None:
                continue
            *groups, key = alias.path.split(".")
            holder = data
            for group in groups:
                if not isinstance(inner := holder.get(group) or {}, dict):
                    raise invalid_value(group, "it must be a JSON object.")
                holder[group] = holder = dict(inner)
            if holder.get(key) in _UNSAID:
                holder[key], spellings[alias.path] = value, name
            elif value not in _UNSAID and not _mean_the_same(cls, alias.path, holder[key], value):
                raise contradiction(name, alias.path)
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            raise _explain(error.errors(include_url=False)[0]) from error

    @model_validator(mode="before")
    @classmethod
    def _sift(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        stated = {key: value for key, value in data.items() if value is not None}
        for key, value in stated.items():
            if key in cls.unbuilt and value not in cls.unbuilt[key].neutral:
                raise unsupported(f"'{key}'", cls.unbuilt[key].remedy, key)
        return {k: v for k, v in stated.items() if k not in cls.harmless and k not in cls.unbuilt}

    def unknown_fields(self, prefix: str = "") -> Iterator[str]:
        yield from (prefix + key for key in self.model_extra or ())
        for key in type(self).model_fields:
            value = getattr(self, key)
            path = f"{prefix}{key}[]." if isinstance(value, list) else f"{prefix}{key}."
            for item in value if isinstance(value, list) else [value]:
                if isinstance(item, WireModel):
                    yield from item.unknown_fields(path)


class Shape(BaseModel):
    """Of a reply, for the OpenAPI document. A test holds real replies to it."""

    model_config = ConfigDict(extra="forbid", defer_build=True)


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def whole_characters(body: bytes) -> bytes:
    """With U+FFFD for each half of a surrogate pair, as clients leave when they cut a text."""
    if not _SURROGATE.search(body):  # Many times quicker, over the megabytes of an image.
        return body
    return _ESCAPES.sub(lambda found: rb"\ufffd" if found[1] else found[0], body)


def read_object(body: bytes) -> dict[str, Any]:
    try:
        data = from_json(body, allow_inf_nan=False)
    except ValueError as error:
        raise RequestError("invalid_json", f"The body is not valid JSON: {error}.") from error
    if not isinstance(data, dict):
        raise RequestError("invalid_json", "The body must be a JSON object.")
    return data


def read_embedded(text: str, *, cut: bool = False) -> Any:
    """JSON inside a string, which the limit on a body's values has not seen. Raises ValueError."""
    if sum(map(text.count, "[{,")) > _EMBEDDED_VALUES:
        raise ValueError(f"as a string, it must have at most {_EMBEDDED_VALUES} values")
    partial: Literal["off", "trailing-strings"] = "trailing-strings" if cut else "off"
    return from_json(whole_characters(text.encode()), allow_inf_nan=False, allow_partial=partial)


def fields_with(character: str, value: Any, path: str = "") -> Iterator[str]:
    """Of a body as it was sent."""
    if isinstance(value, dict):
        for key, member in value.items():
            yield from fields_with(character, [key, member][character not in key], f"{path}.{key}")
    elif isinstance(value, list):
        for member in value:
            yield from fields_with(character, member, f"{path}[]")
    elif isinstance(value, str) and character in value:
        yield path[1:]


def _mean_the_same(model: Any, path: str, one: Any, other: Any) -> bool:
    """As the field reads them, which may take a value in several forms."""
    for name in path.split("."):
        field = model.model_fields[name]
        model = field.annotation
    read = partial(TypeAdapter(field.rebuild_annotation()).validate_python, strict=True)
    with suppress(ValidationError):
        return bool(one == other or read(one) == read(other))
    return False


def _explain(error: ErrorDetails) -> RequestError:
    context = error.get("ctx", {})
    path = [*error["loc"], *context.get("place", ())]
    param = "".join(f"[{p}]" if isinstance(p, int) else f".{p[:100]}" for p in path).lstrip(".")
    match error["type"]:
        case "unsupported":
            return RequestError("unsupported_parameter", error["msg"], param)
        case "missing":
            return RequestError("missing_required_parameter", f"'{param}' is required.", param)
        case "model_type" | "dict_type":
            return invalid_value(param, "it must be a JSON object.")
        case "too_long":
            return invalid_value(param, f"it must have at most {context['max_length']} items.")
        case "string_too_long":
            problem = f"it must have at most {context['max_length']} characters."
            return invalid_value(param, f"{problem} Split it.")
        case "too_short" | "string_too_short":
            return invalid_value(param, "it must not be empty.")
    problem = error["msg"].removeprefix("Value error, ")
    return invalid_value(param, problem.replace("Input should", "it must") + ".")
