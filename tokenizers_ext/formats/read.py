"""Tells the formats apart. Names are no guide: Llama 3's tokenizer.model is a tiktoken file."""

import re
from collections.abc import Callable
from pathlib import Path

from pydantic import ValidationError

from tokenizers_ext.errors import MalformedVocabularyError, MissingVocabularyError, TokenizerError
from tokenizers_ext.formats.merges import read_with_merges
from tokenizers_ext.formats.native import read_native
from tokenizers_ext.formats.ranks import read_tekken, read_tiktoken
from tokenizers_ext.formats.sentencepiece import read_sentencepiece
from tokenizers_ext.formats.types import Converted
from tokenizers_ext.settings import Settings, first_problem

_RANK_LINE = re.compile(rb"[A-Za-z0-9+/=]+ \d+\r?\n")


def read_vocabulary(file: Path, folder: Path, settings: Settings) -> Converted:
    """`folder` has the model's other files."""
    if not file.is_file():
        raise MissingVocabularyError(f"there is no tokenizer file {file}. Check the path")
    data = file.read_bytes()
    read: Callable[[], Converted]
    if file.name == "vocab.json":
        kind, read = "byte-level BPE", lambda: read_with_merges(file, folder, settings)
    elif file.suffix == ".json" and ("tekken" in file.name or b'"token_bytes":' in data):
        kind, read = "Tekken", lambda: read_tekken(data)
    elif file.suffix == ".json":
        kind, read = "tokenizer.json", lambda: read_native(data, settings)
    elif file.suffix == ".tiktoken" or _RANK_LINE.match(data):
        kind, read = "tiktoken", lambda: read_tiktoken(data, folder, settings)
    else:
        kind, read = "SentencePiece", lambda: read_sentencepiece(data, settings)
    try:
        return read()
    except TokenizerError:
        raise
    except Exception as error:  # The tokenizers library raises bare Exceptions.
        cause = first_problem(error) if isinstance(error, ValidationError) else error
        raise MalformedVocabularyError(
            f"{file.name} cannot be read as a {kind} file ({cause}). Download it again"
        ) from error
