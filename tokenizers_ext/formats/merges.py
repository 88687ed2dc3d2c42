"""Byte-level BPE from a vocabulary and its merges, as vocab.json and merges.txt give them."""

from pathlib import Path

import tokenizers
from pydantic import BaseModel
from tokenizers import decoders, models, normalizers, pre_tokenizers

from tokenizers_ext.errors import MissingConfigError
from tokenizers_ext.files import MERGES
from tokenizers_ext.formats.ranks import for_oniguruma
from tokenizers_ext.formats.split_patterns import SPLITTINGS, Splitting
from tokenizers_ext.formats.types import Converted
from tokenizers_ext.settings import Settings, StatedToken, read_json

# By transformers' class or, where none is stated, by the model's type. Neither file has a pattern.
_SPLITTINGS = {"gpt2": "gpt-2", "gptneo": "gpt-2", "gptj": "gpt-2", "opt": "gpt-2"}
_SPLITTINGS |= {"codegen": "gpt-2", "qwen2": "qwen2", "qwen3": "qwen2"}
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
