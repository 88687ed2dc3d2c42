"""Words for what is wrong with a setting."""

import difflib
import re
from collections.abc import Iterable

from pydantic_core import ErrorDetails

from server.config.schema import (
    EmbeddingEntry,
    ModelEntry,
    SamplingDefaults,
    Section,
    Settings,
    TokenizerEntry,
)

_ENTRY_SECTIONS: dict[object, type[Section]] = {
    "sampling": SamplingDefaults,
    "tokenizer": TokenizerEntry,
    "embedding": EmbeddingEntry,
}


class ConfigError(Exception):
    """One line for the operator: what is wrong, where, and what to do."""


def nearest(word: object, valid: Iterable[str]) -> str:
    return difflib.get_close_matches(str(word).lower(), list(valid), n=1, cutoff=0)[0]


def describe(error: ErrorDetails, name: str) -> str:
    """`name` is the setting as the operator spelled it: a key, a variable or a flag."""
    key, value = error["loc"][-1], error["input"]
    section = _section_of(error["loc"])
    if error["type"] in ("extra_forbidden", "invalid_key"):
        if hidden := [letter for letter in str(key) if not letter.isprintable()]:
            return f"{name!r} holds the invisible character U+{ord(hidden[0]):04X}. Retype it."
        if key in Settings.model_fields.keys() - ModelEntry.model_fields:
            return f"{name} belongs at the top level. Remove its indentation."
        if key in ModelEntry.model_fields:
            return f"{name} belongs in a model's entry, under models."
        for heading, inner in _ENTRY_SECTIONS.items():
            if key in inner.model_fields:
                return f"{name} belongs under `{heading}:` in a model's entry."
        if key == "num_ctx":  # From a Modelfile.
            return f"{name} is called context here, and belongs in a model's entry."
        meant = "file" if (section, key) == (TokenizerEntry, "path") else key
        return (
            f"unknown key {name}. The nearest valid one is {nearest(meant, section.model_fields)}."
        )
    if key == "version" and error["type"] == "less_than_equal":
        return f"{name} is {value!r}, and this release reads version 1. Upgrade Tokenmill."
    if error["type"] == "literal_error":
        valid = re.findall(r"'([^']*)'", error["ctx"]["expected"])
        return (
            f"{name} cannot be {value!r}. The nearest valid value is {nearest(value, valid)}; "
            f"the choices are {', '.join(valid)}."
        )
    if error["type"] == "model_type" and key == "sampling":
        return f"{name} must be a map, with a line such as `temperature: 0.7` for each default."
    if error["type"] == "model_type" and key == "tokenizer":
        return f"{name} must be a path, or a map with lines such as `file: tokenizer.model`."
    if error["type"] == "model_type" and key == "embedding":
        return f"{name} must be a map, with lines such as `pooling: mean`."
    if error["type"] == "model_type":
        return f"{name} must be a source, or a map of options. Check its indentation."
    reason = error["msg"].removeprefix("Value error, ").replace("Input should", "it must")
    is_secret = str(key).endswith("_keys")
    shown = "is wrong" if isinstance(value, dict | list) or is_secret else f"cannot be {value!r}"
    return f"{name} {shown}: {reason.partition(', unable')[0]}."


def _section_of(path: tuple[int | str, ...]) -> type[Section]:
    if len(path) < 3:
        return Settings
    return _ENTRY_SECTIONS.get(path[2], ModelEntry) if len(path) > 3 else ModelEntry


def check_backslashes(path: str) -> None:
    """In double quotes, YAML reads a Windows path's `\\t` or `\\n` as one character."""
    if path[1:2] == ":" and not path.isprintable():
        raise ConfigError(f"The path {path!r} has lost a backslash. Put it in 'single quotes'.")
