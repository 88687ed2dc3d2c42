"""Byte-level BPE from a vocabulary and its merges, as vocab.json and merges.txt give them."""

from pathlib import Path
from typing import NamedTuple

import tokenizers
from pydantic import BaseModel
from tokenizers import decoders, models, normalizers, pre_tokenizers

from tokenizers_ext.errors import MissingConfigError
from tokenizers_ext.files import MERGES
from tokenizers_ext.formats.ranks import for_oniguruma
from tokenizers_ext.formats.types import Converted
from tokenizers_ext.settings import Settings, StatedToken, read_json

# By transformers' class or, where none is stated, by the model's type. Neither file has a pattern.
_SPLITTINGS = {"gpt2": "gpt-2", "gptneo": "gpt-2", "gptj": "gpt-2", "opt": "gpt-2"}


class Splitting(NamedTuple):
    """How a vocabulary splits a text. GGUF files give only its name in `SPLITTINGS`."""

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
_HAN_AND_KANA = "[\u4e00-\u9fa5\u3040-\u30ff]+"
_WORDS_AND_SIGNS = (
    r"[!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*"
)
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
    "deepseek-v3": Splitting((r"\p{N}{1,3}", _HAN_AND_KANA, f"{_WORDS_AND_SIGNS}|{_SPACES}")),
    "deepseek-coder": Splitting((r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", _CJK, r"\p{N}")),
    "deepseek-llm": Splitting(
        (r"[\r\n]", rf"\s?{_CASED}+", rf"\s?{_PUNCTUATION}+", r"\s+\z", _CJK, r"\p{N}+")
    ),
}
SPLITTINGS = {name: way for names, way in _BY_NAMES.items() for name in names.split()}


_SPLITTINGS |= {"codegen": "gpt-2", "whisper": "gpt-2", "qwen2": "qwen2", "qwen3": "qwen2"}
_END = "<|endoftext|>"


class _ModelConfig(BaseModel):
    model_type: str = ""


def byte_level(
    vocabulary: dict[str, int],
    merges: list[tuple[str, str]],
    splitting: Splitting,
    *,
    adds_space: bool = False,
) -> tokenizers.Tokenizer:
    model = models.BPE(vocabulary, merges, ignore_merges=splitting.takes_whole_words)
    backend = tokenizers.Tokenizer(model)
    if splitting.composes:
        backend.normalizer = normalizers.NFC()
    splits = [pre_tokenizers.Split(tokenizers.Regex(p), "isolated") for p in splitting.patterns]
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    backend.pre_tokenizer = pre_tokenizers.Sequence([*splits, to_bytes])
    if adds_space:  # Only GPT-2's does, whose pattern this step has built in.
        backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
    backend.decoder = decoders.ByteLevel()
    return backend


def read_with_merges(file: Path, folder: Path, settings: Settings) -> Converted:
    kind = settings.tokenizer_class or read_json(folder / "config.json", _ModelConfig).model_type
    name = _SPLITTINGS.get(kind.lower().partition("tokenizer")[0].replace("_", ""))
    if settings.pattern:
        splitting = Splitting((for_oniguruma(settings.pattern),))
    elif name:
        splitting = SPLITTINGS[name]
    else:
        raise MissingConfigError(
            f"vocab.json does not say how to split a text, and that of {kind or 'this model'} is "
            "not known. Set tokenizer.pattern in the model's entry in config.yaml"
        )
    vocabulary, merges = models.BPE.read_file(str(file), str(file.with_name(MERGES)))
    adds_space = bool(settings.add_prefix_space) and splitting == SPLITTINGS["gpt-2"]
    backend = byte_level(vocabulary, merges, splitting, adds_space=adds_space)
    if _END not in vocabulary:
        return Converted(backend, takes_pattern=True)
    added = {vocabulary[_END]: StatedToken(content=_END, special=True)}
    named = dict.fromkeys(["eos_token", "unk_token"] + ["bos_token"] * (name == "gpt-2"), _END)
    return Converted(backend, added, named, takes_pattern=True)
