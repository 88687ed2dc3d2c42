from collections.abc import Mapping
from dataclasses import dataclass, field

import tokenizers

from tokenizers_ext.settings import StatedToken


@dataclass(frozen=True)
class Converted:
    backend: tokenizers.Tokenizer
    added: Mapping[int, StatedToken] = field(default_factory=dict)
    """The added tokens that the file itself states."""
    named: Mapping[str, str] = field(default_factory=dict)
    """Its own bos_token, eos_token and unk_token."""
    adds_bos: bool | None = None
    """For a config that does not say. None leaves it to the backend."""
    doubles_first_space: bool = False
    """SentencePiece puts its ▁ even before a space that starts a text. The backend does not."""
    takes_pattern: bool = False
    tekken_version: str = ""
    """It implies a chat template."""
