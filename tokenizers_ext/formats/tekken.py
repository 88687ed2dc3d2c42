"""Mistral's Tekken files: special tokens first, then ranks."""

from pydantic import Base64Bytes, BaseModel

from tokenizers_ext.formats.ranks import from_ranks
from tokenizers_ext.formats.types import Converted
from tokenizers_ext.settings import StatedToken

# Fixed by the format for the early files, which list none.
_EARLY_SPECIAL_TOKENS = (
    *("<unk>", "<s>", "</s>", "[INST]", "[/INST]", "[AVAILABLE_TOOLS]", "[/AVAILABLE_TOOLS]"),
    *("[TOOL_RESULTS]", "[/TOOL_RESULTS]", "[TOOL_CALLS]", "[IMG]", "<pad>", "[IMG_BREAK]"),
    *("[IMG_END]", "[PREFIX]", "[MIDDLE]", "[SUFFIX]", "[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]"),
    "[TOOL_CONTENT]",
)
_NAMED = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}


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
