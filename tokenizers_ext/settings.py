"""What a model's config files, and its operator, say about its tokenizer."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import (
    AliasChoices,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    TypeAdapter,
    ValidationError,
)

from tokenizers_ext.errors import MalformedConfigError

T = TypeVar("T")


class StatedToken(BaseModel, frozen=True):
    """An added token, as transformers and tokenizers write one."""

    content: Annotated[str, Field(min_length=1)]
    special: bool = False
    lstrip: bool = False
    rstrip: bool = False
    single_word: bool = False
    normalized: bool = False


def _as_token(value: Any) -> Any:
    return ({"content": value} if value else None) if isinstance(value, str) else value


def _by_name(value: Any) -> Any:
    if isinstance(value, list) and all(isinstance(item, dict) for item in value):
        return {item.get("name"): item.get("template") for item in value}
    return {"default": value} if isinstance(value, str) else value or {}


NamedToken = Annotated[StatedToken | None, BeforeValidator(_as_token)]


class Settings(BaseModel):
    """In the words of tokenizer_config.json. None leaves it to the vocabulary's file."""

    model_config = ConfigDict(extra="allow")

    tokenizer_class: str | None = None
    bos_token: NamedToken = None
    eos_token: NamedToken = None
    unk_token: NamedToken = None
    pad_token: NamedToken = None
    additional_special_tokens: list[NamedToken] | None = None
    extra_special_tokens: list[NamedToken] | dict[str, NamedToken] | None = None
    added_tokens_decoder: dict[NonNegativeInt, StatedToken] = {}
    add_bos_token: bool | None = None
    add_eos_token: bool | None = None
    add_prefix_space: bool | None = None
    legacy: bool | None = None
    pattern: str | None = Field(default=None, validation_alias=AliasChoices("pattern", "pat_str"))
    chat_template: Annotated[dict[str, str], BeforeValidator(_by_name)] = {}

    def named_tokens(self) -> dict[str, StatedToken]:
        """By the variable that a template knows each as: bos_token, image_token and so on."""
        extra = self.extra_special_tokens
        stated = dict(self) | (extra if isinstance(extra, dict) else {})
        tokens = {
            key: StatedToken(content=value) if value and isinstance(value, str) else value
            for key, value in stated.items()
            if key.endswith("_token")
        }
        return {key: token for key, token in tokens.items() if isinstance(token, StatedToken)}

    def special_tokens(self) -> list[StatedToken]:
        extra = self.extra_special_tokens if isinstance(self.extra_special_tokens, list) else []
        listed = filter(None, [*(self.additional_special_tokens or ()), *extra])
        return [*self.named_tokens().values(), *listed]


def read_settings(folder: Path, overrides: Mapping[str, Any]) -> Settings:
    """`overrides` has fields of `Settings`, and may have `special_tokens`: text to id."""
    stated = _stated_in(folder / "tokenizer_config.json")
    if "added_tokens_decoder" not in stated:  # Two older files hold what it would.
        stated |= _stated_in(folder / "special_tokens_map.json")
        added = read_json(folder / "added_tokens.json", dict[str, NonNegativeInt])
        special = {token.content for token in Settings(**stated).special_tokens()}
        stated["added_tokens_decoder"] = {
            id_: StatedToken(content=text, special=text in special, normalized=text not in special)
            for text, id_ in added.items()
        }
    if special_ids := overrides.get("special_tokens"):  # In place of all that the config names.
        stated = {key: value for key, value in stated.items() if "_token" not in key}
        stated["added_tokens_decoder"] = {
            id_: StatedToken(content=text, special=True) for text, id_ in special_ids.items()
        }
    return Settings(**{**stated, **overrides})


def read_json(path: Path, kind: type[T]) -> T:
    """A file that is absent reads as an empty object."""
    try:
        return TypeAdapter(kind).validate_json(path.read_bytes() if path.is_file() else "{}")
    except ValidationError as error:
        raise MalformedConfigError(f"its {path.name} is wrong: {first_problem(error)}") from error


def first_problem(error: ValidationError) -> str:
    first = error.errors()[0]
    return ": ".join(filter(None, [".".join(map(str, first["loc"])), first["msg"]]))


def _stated_in(path: Path) -> dict[str, Any]:
    settings = read_json(path, Settings)
    return {key: value for key, value in settings if key in settings.model_fields_set}
