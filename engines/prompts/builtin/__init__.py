"""Templates for chat models that are published without one in Jinja."""

from collections.abc import Callable
from pathlib import Path

_MISTRAL_VERSIONS = ("v3", "v7", "v11", "v13")


def gemma() -> str:
    """Gemma 1 to 3."""
    return _source("gemma")


def gemma4(*, is_large: bool) -> str:
    """When they are not to think, all but E2B and E4B get an empty thought."""
    return _source("gemma4", closes_thoughts=is_large)


def harmony() -> str:
    return _source("harmony")


def mistral(version: str, has_token: Callable[[str], bool]) -> str | None:
    """By the version of its Tekken tokenizer."""
    if version not in _MISTRAL_VERSIONS:
        return None
    # Whether a model thinks is read from its template's source.
    markers = ["[THINK]", "[/THINK]"] * has_token("[THINK]")
    return _source("mistral", version=int(version[1:]), around_thoughts=markers)


def mistral_like(template: str, has_token: Callable[[str], bool]) -> str | None:
    """For a Tekken vocabulary that states no version. `template` may be in any language."""
    if "[INST]" not in template or not (has_token("[TOOL_CALLS]") and has_token("Ġ")):
        return None
    if has_token("[ARGS]"):
        return mistral("v11" if "[CALL_ID]" in template else "v13", has_token)
    return mistral("v7" if "[SYSTEM_PROMPT]" in template else "v3", has_token)


def _source(name: str, **constants: object) -> str:
    settings = "".join(f"{{%- set {key} = {value!r} %}}\n" for key, value in constants.items())
    return settings + Path(__file__).with_name(f"{name}.jinja").read_text("utf-8")
