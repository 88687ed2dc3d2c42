import logging
from collections.abc import Iterator
from contextlib import contextmanager

from engines.errors import EngineError, LoadError, UnsupportedModelError
from tokenizers_ext.errors import TokenizerError

logger = logging.getLogger("tokenmill")


@contextmanager
def explained(name: str, verb: str = "load") -> Iterator[None]:
    """Turn any failure into one line that names the model."""
    try:
        yield
    except Exception as error:
        kind: type[EngineError] = LoadError
        if isinstance(error, EngineError):
            kind = type(error)
        elif isinstance(error, TokenizerError):
            kind = UnsupportedModelError
        elif not isinstance(error, OSError):
            logger.exception("Unexpected error in %s", name)
        cause = " ".join(str(error).split()).rstrip(".")
        named = kind(f"Cannot {verb} {name}: {cause}.")
        named.model = name
        raise named from error
