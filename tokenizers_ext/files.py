"""Which of a model's files make its tokenizer."""

from collections.abc import Collection
from fnmatch import fnmatch

from tokenizers_ext.errors import MissingVocabularyError, UnsupportedTokenizerError

NAMED_TEMPLATES = "additional_chat_templates"
TEMPLATE, PROCESSOR_TEMPLATE = "chat_template.jinja", "chat_template.json"
MERGES = "merges.txt"
TOKENIZER_CODE = "tokenization_*.py"
# The first that a model has is used.
_VOCABULARIES = (
    "tokenizer.json",
    "*tekken*.json",
    "tokenizer.model",
    "tokenizer.model.v*",
    "*.tiktoken",
    "*.model",
)
_NAME_IT = "name the file with `tokenizer:` in the model's entry in config.yaml"


def find_vocabulary(names: Collection[str]) -> str:
    for pattern in _VOCABULARIES:
        found = sorted(name for name in names if "/" not in name and fnmatch(name, pattern))
        if len(found) > 1:
            raise MissingVocabularyError(f"it has both {found[0]} and {found[1]}, so {_NAME_IT}")
        if found:
            return found[0]
    if {"vocab.json", MERGES} <= set(names):
        return "vocab.json"
    if bare := {"vocab.json", "vocab.txt"}.intersection(names):
        raise UnsupportedTokenizerError(
            f"its tokenizer is only a {min(bare)}, which does not say how to split a text. "
            "Save a tokenizer.json with transformers' AutoTokenizer"
        )
    raise MissingVocabularyError(
        f"it has no tokenizer.json, SentencePiece, tiktoken or Tekken file. Add one, or {_NAME_IT}"
    )


def companions(names: Collection[str], vocabulary: str) -> list[str]:
    """What is read beside a vocabulary, apart from the config files that every model has."""
    patterns = [f"{NAMED_TEMPLATES}/*.jinja"]
    if vocabulary.endswith("vocab.json"):
        patterns.append(MERGES)
    if not vocabulary.endswith(".json"):
        patterns.append(TOKENIZER_CODE)
    return [name for name in names if any(fnmatch(name, pattern) for pattern in patterns)]
