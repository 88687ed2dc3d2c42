"""How byte-level vocabularies split a text, by the names that GGUF files give in their place."""

from typing import NamedTuple


class Splitting(NamedTuple):
    patterns: tuple[str, ...]
    """Each cuts the pieces that the one before it left."""
    takes_whole_words: bool = False
    """A piece that is a token is not merged up from its bytes."""
    adds_bos: bool = False
    composes: bool = False
    """A text is first brought to Unicode's NFC."""


_SUFFIX = r"'s|'t|'re|'ve|'m|'ll|'d"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_CJK = "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+"
GPT2 = rf"{_SUFFIX}| ?\p{{L}}+| ?\p{{N}}+| ?[^\s\p{{L}}\p{{N}}]+|\s+(?!\S)|\s+"


def _cl100k(digits: str, letter: str = r"\p{L}") -> tuple[str]:
    word = rf"[^\r\n\p{{L}}\p{{N}}]?[{letter}]+"
    return (rf"(?i:{_SUFFIX})|{word}|\p{{N}}{digits}| ?[^\s{letter}\p{{N}}]+[\r\n]*|{_SPACES}",)


def _o200k(digits: str, suffix: str) -> tuple[str]:
    """Words end where their letter case changes."""
    upper, lower = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
    lead = r"[^\r\n\p{L}\p{N}]?"
    words = f"{lead}{upper}*{lower}+{suffix}|{lead}{upper}+{lower}*{suffix}"
    return (rf"{words}|\p{{N}}{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACES}",)


_CASED = r"[[\p{Lu}\p{Ll}\p{Lt}]&&[^\x{10d0}-\x{10ff}]]"
_PUNCTUATION = "[!-/:-~\uff01-\uff0f\uff1a-\uff5e\u2018-\u201f\u3000-\u3002]"
_BY_NAMES = {
    "gpt-2 phi-2 mpt olmo granite-docling mellum exaone4 trillion": Splitting((GPT2,)),
    "smollm starcoder refact command-r codeshell exaone minerva-7b": Splitting((r"\p{N}", GPT2)),
    "llama-bpe llama3 llama-v3 lfm2 falcon3 midm-2.0": Splitting(_cl100k("{1,3}"), True, True),
    "dbrx smaug-bpe chatglm-bpe": Splitting(_cl100k("{1,3}")),
    "glm4": Splitting(_cl100k("{1,3}"), takes_whole_words=True),
    "qwen2 deepseek-r1-qwen": Splitting(_cl100k(""), composes=True),
    "qwen35": Splitting(_cl100k("", r"\p{L}\p{M}")),
    "stablelm2 megrez": Splitting(_cl100k("")),
    "gpt-4o llama4": Splitting(_o200k("{1,3}", f"(?i:{_SUFFIX})?"), takes_whole_words=True),
    "tekken pixtral": Splitting(_o200k("", ""), True, True),
    "deepseek-coder": Splitting((r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", _CJK, r"\p{N}")),
    "deepseek-llm": Splitting(
        (r"[\r\n]", rf"\s?{_CASED}+", rf"\s?{_PUNCTUATION}+", r"\s+\z", _CJK, r"\p{N}+")
    ),
}
SPLITTINGS = {name: way for names, way in _BY_NAMES.items() for name in names.split()}
