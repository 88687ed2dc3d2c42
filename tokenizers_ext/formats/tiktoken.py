"""tiktoken files. They hold ranks alone: the pattern and special tokens come from elsewhere."""

import ast
from base64 import b64decode
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from tokenizers_ext.errors import MissingConfigError
from tokenizers_ext.files import TOKENIZER_CODE
from tokenizers_ext.formats.native import Outline
from tokenizers_ext.formats.ranks import from_ranks
from tokenizers_ext.formats.types import Converted
from tokenizers_ext.settings import Settings, read_json


def read_tiktoken(data: bytes, folder: Path, settings: Settings) -> Converted:
    lines = map(bytes.split, filter(None, data.splitlines()))
    ranks = {b64decode(token, validate=True): int(rank) for token, rank in lines}
    patterns = {settings.pattern} if settings.pattern else set(_stated_patterns(folder))
    if len(patterns) != 1:
        raise MissingConfigError(
            "a tiktoken file does not say how to split a text, and no one pattern is stated beside "
            "it. Set tokenizer.pattern in the model's entry in config.yaml, or give the tokenize "
            "command a --pattern"
        )
    return Converted(from_ranks(ranks, patterns.pop()), takes_pattern=True)


def _stated_patterns(folder: Path) -> Iterator[str]:
    if (native := folder / "tokenizer.json").is_file():
        splitter = read_json(native, Outline).pre_tokenizer or {}
        steps = splitter.get("pretokenizers", [splitter])
        yield from filter(None, (step.get("pattern", {}).get("Regex") for step in steps))
        return
    for code in folder.glob(TOKENIZER_CODE):  # Parsed, and never run.
        for node in ast.walk(ast.parse(code.read_bytes())):
            match node:
                case ast.Assign([ast.Name(name) | ast.Attribute(attr=name)], value):
                    if name.lower() == "pat_str":
                        with suppress(ValueError):
                            yield _literal_text(value)


def _literal_text(node: ast.expr) -> str:
    match node:
        case ast.Constant(str(text)):
            return text
        case ast.Call(ast.Attribute(ast.Constant(str(separator)), "join"), [parts]):
            return separator.join(ast.literal_eval(parts))
    raise ValueError("it is computed")
