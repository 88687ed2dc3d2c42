"""A model's tokenizer and templates. They load without its weights."""

from dataclasses import dataclass
from pathlib import Path

from engines.files.sources import ModelFiles
from engines.options import ModelSpec
from tokenizers_ext.chat.prompts import Prompter
from tokenizers_ext.errors import MissingVocabularyError
from tokenizers_ext.files import companions, find_vocabulary
from tokenizers_ext.tokenizer import Tokenizer


@dataclass(frozen=True)
class ModelText:
    spec: ModelSpec
    tokenizer: Tokenizer
    prompter: Prompter
    context: int
    """The most tokens in a prompt and its reply."""


def find_tokenizer(files: ModelFiles, spec: ModelSpec) -> str | Path:
    """A name among the model's files, or a path. Quick, for before a long download."""
    wanted = spec.tokenizer_file
    if wanted is None:
        return find_vocabulary(files.sizes)
    if not (wanted.exists() if isinstance(wanted, Path) else wanted in files.sizes):
        raise MissingVocabularyError(
            f"its tokenizer, {wanted}, is neither beside the config file nor one of the model's "
            "files. Check the path"
        )
    return wanted


def load_tokenizer(files: ModelFiles, spec: ModelSpec) -> Tokenizer:
    file = find_tokenizer(files, spec)
    if isinstance(file, Path) and file.is_dir():
        return Tokenizer.load(file, None, spec.tokenizer_settings)
    files.fetch(companions(files.sizes, str(file)))
    if isinstance(file, str):
        [file] = files.fetch([file])
    return Tokenizer.load(files.folder, file, spec.tokenizer_settings)


def load_text(files: ModelFiles, spec: ModelSpec, context: int) -> ModelText:
    tokenizer = load_tokenizer(files, spec)
    return ModelText(spec, tokenizer, Prompter.load(tokenizer, spec.chat_template), context)
