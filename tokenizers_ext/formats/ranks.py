"""Byte-level BPE from ranks and a split pattern, as tiktoken and Tekken files give it."""

import ast
import re
from base64 import b64decode
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import tokenizers
from pydantic import Base64Bytes, BaseModel

from tokenizers_ext.errors import MalformedConfigError, MissingConfigError
from tokenizers_ext.files import TOKENIZER_CODE
from tokenizers_ext.formats.native import Outline
from tokenizers_ext.formats.types import Converted
from tokenizers_ext.imports import LATE_IMPORT
from tokenizers_ext.settings import Settings, StatedToken, read_json

_ESCAPE = r"\\[pPx]\{[^}]*\}|\\."
_CLASS = rf"\[\^?(?:{_ESCAPE}|\[(?:\\.|[^\]\\])*\]|[^\]\\\[])*\]"
_ATOM = re.compile(rf"({_ESCAPE}|{_CLASS}|.)(?:(\{{\d+(?:,\d*)?\}})\+)?", re.DOTALL)
_ANCHORS = {"^": r"\A", "$": r"\z"}

# Fixed by the format for the early files, which list none.
_EARLY_SPECIAL_TOKENS = (
    *("<unk>", "<s>", "</s>", "[INST]", "[/INST]", "[AVAILABLE_TOOLS]", "[/AVAILABLE_TOOLS]"),
    *("[TOOL_RESULTS]", "[/TOOL_RESULTS]", "[TOOL_CALLS]", "[IMG]", "<pad>", "[IMG_BREAK]"),
    *("[IMG_END]", "[PREFIX]", "[MIDDLE]", "[SUFFIX]", "[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]"),
    "[TOOL_CONTENT]",
)
_NAMED = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}


def from_ranks(ranks: Mapping[bytes, int], pattern: str) -> tokenizers.Tokenizer:
    with LATE_IMPORT:
        from transformers.convert_slow_tokenizer import TikTokenConverter

    class Converter(TikTokenConverter):
        @staticmethod
        def load_tiktoken_bpe(tiktoken_url: str) -> dict[bytes, int]:
            return dict(ranks)

    if lacking := [byte for byte in range(256) if bytes([byte]) not in ranks]:
        raise ValueError(f"it has no token for the byte {lacking[0]:#04x}")
    return Converter(pattern=for_oniguruma(pattern)).converted()  # type: ignore[no-untyped-call]


def for_oniguruma(pattern: str) -> str:
    """There, `$` ends a line and not the text, and `{1,3}+` repeats and is not possessive."""

    def rewrite(match: re.Match[str]) -> str:
        atom, count = match.groups()
        if count and atom == ")":
            raise ValueError("a possessive count after a group is not supported")
        return f"(?>{atom}{count})" if count else _ANCHORS.get(atom, atom)

    try:
        rewritten = _ATOM.sub(rewrite, pattern)
        splitter = tokenizers.pre_tokenizers.Split(tokenizers.Regex(rewritten), "removed")
        if left := splitter.pre_tokenize_str("A mill, 12."):
            raise ValueError(
                f"it must be a regex for all pieces of a text, and skips {left[0][0]!r}"
            )
    except Exception as error:
        raise MalformedConfigError(f"its tokenizer's pattern cannot be used: {error}") from error
    return rewritten


def read_tiktoken(data: bytes, folder: Path, settings: Settings) -> Converted:
    """tiktoken files. They hold ranks alone: the pattern and special tokens come from elsewhere."""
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


class _Config(BaseModel):
    pattern: str
    version: str = ""
    default_vocab_size: int
    default_num_special_tokens: int


class _Ranked(BaseModel):
    rank: int
    token_bytes: Base64Bytes


class _Special(BaseModel):
    rank: int
    token_str: str


class _File(BaseModel):
    config: _Config
    vocab: list[_Ranked]
    special_tokens: list[_Special] | None = None


def read_tekken(data: bytes) -> Converted:
    """Mistral's Tekken files: special tokens first, then ranks."""
    file = _File.model_validate_json(data)
    size, first = file.config.default_vocab_size, file.config.default_num_special_tokens
    ranks = {t.token_bytes: first + t.rank for t in file.vocab if first + t.rank < size}
    names = {token.rank: token.token_str for token in file.special_tokens or ()}
    names = names or dict(enumerate(_EARLY_SPECIAL_TOKENS))
    added = {
        id_: StatedToken(content=names.get(id_, f"<SPECIAL_{id_}>"), special=True)
        for id_ in range(first)
    }
    backend = from_ranks(ranks, file.config.pattern)
    return Converted(backend, added, _NAMED, adds_bos=True, tekken_version=file.config.version)
