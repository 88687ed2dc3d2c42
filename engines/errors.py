"""Failures with a message written for the user."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from pydantic import ValidationError

from engines.names import did_you_mean


class EngineError(Exception):
    model: str | None = None
    """The one that it is about, where that is known."""

    @classmethod
    def in_file(cls, name: str, error: ValidationError) -> Self:
        first = error.errors()[0]
        return cls(f"{'.'.join(map(str, first['loc']))} in its {name} is wrong: {first['msg']}")


class UnknownModelError(EngineError):
    def __init__(self, name: str, served: Sequence[str], why: str = "") -> None:
        self.name = name
        problem = f"The model {name[:200]!r} is not served{why}."
        own = (
            name
            if not why and re.fullmatch(r"[\w.-]{1,96}/[\w.:-]{1,96}", name, re.ASCII)
            else "OWNER/NAME"
        )
        super().__init__(
            f"{problem}{did_you_mean(name, served)} Use one of: {', '.join(served)}. "
            f"To add a model, run `tokenmill pull {own}`."
        )


class UnsupportedModelError(EngineError):
    """No engine would compute this model correctly."""

    @classmethod
    def feature(cls, name: str) -> Self:
        return cls(f"it uses {name}, which this engine cannot compute")


class FetchError(EngineError):
    """The model's files are out of reach."""


class NoSuchSourceError(FetchError):
    """The model's source names nothing, so trying again will not help."""


class LoadError(EngineError):
    """The model's files are here, but it could not be converted or started."""


class SourceChangedError(LoadError):
    @classmethod
    def of(cls, name: str) -> Self:
        return cls(
            f"{name} changed while it was being read, if only in its links or permissions. "
            "Try again once it has been written"
        )


class DamagedConversionError(LoadError):
    folder: Path

    @classmethod
    def of(cls, file: Path) -> Self:
        error = cls(
            f"The converted file {file} is damaged. Load the model again to rebuild it. If this "
            "comes back, set cache_dir to a writable folder on a sound disk."
        )
        error.folder = file.parent
        return error


class InsufficientMemoryError(EngineError):
    """The model does not fit, even with every idle one unloaded."""


class ModelBusyError(EngineError):
    def __init__(self, name: str) -> None:
        super().__init__(f"{name} is loading or serving requests. Unload it when they have ended.")


class OverloadedError(EngineError):
    """Too many requests are waiting, or one has waited too long."""


class GenerationError(EngineError):
    """A reply broke off."""


class UnmetConstraintError(EngineError):
    """A reply came to a place from which its constraint cannot be enforced."""


class OutOfRetriesError(GenerationError):
    """A reply could not be brought to fit its schema."""


class ShuttingDownError(EngineError):
    def __init__(self) -> None:
        super().__init__("The server is shutting down. Send the request again once it is back.")


class RequestError(Exception):
    """What a caller is told. `code` is as in the API, and `field` as the caller spelled it."""

    def __init__(self, code: str, message: str, field: str | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.field = field

    def naming_its_field(self) -> str:
        """For a dialect whose errors have only a message."""
        is_named = not self.field or self.field == "model" or f"'{self.field}'" in str(self)
        return str(self) if is_named else f"{self.field}: {self}"


class ContextLengthError(RequestError):
    """Some clients shorten their history when they find their own API's words for this."""

    def __init__(
        self,
        tokens: int,
        context: int,
        field: str = "messages",
        remedy: str = "Shorten it.",
        *,
        exact: bool = True,
    ) -> None:
        message = (
            f"This model's maximum context length is {context} tokens, including the reply. "
            f"However, the prompt has {'' if exact else 'at least '}{tokens} tokens. {remedy}"
        )
        super().__init__("context_length_exceeded", message, field)
        self.tokens, self.context = tokens, context


def invalid_value(field: str, problem: str) -> RequestError:
    return RequestError("invalid_value", f"Invalid '{field}': {problem}", field)
