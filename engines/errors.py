"""Failures with a message written for the user."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from pydantic import ValidationError

from engines.names import did_you_mean

UNAVAILABLE = (
    "fetch_failed",
    "insufficient_memory",
    "shutting_down",
    "not_ready",
    "replica_failed",
    "storage_failed",
)
_FAULTS = ("load_failed", "generation_failed", "internal_error", *UNAVAILABLE)
_FOLDERS = re.compile(r"(?<![\w.:/#|-])/(?:[^/'\"\s,:;()]+(?: [^/'\"\s,:;()]+)?/)+")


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
    def in_file(cls, name: str, error: ValidationError) -> Self:
        """A value that we lack is no mistake of the file's."""
        if (first := error.errors()[0])["type"] != "literal_error":
            return super().in_file(name, error)
        return cls.feature(f"{'.'.join(map(str, first['loc']))} {first['input']!s:.60}")

    @classmethod
    def feature(cls, name: str) -> Self:
        return cls(f"it uses {name}, which this engine cannot compute")

    @classmethod
    def mismatch(cls, what: str, expected: int, found: int) -> Self:
        """Of a drafter."""
        problem = f"it was made for a model whose {what} is {expected:,}, not {found:,}"
        return cls(f"{problem}. Name one that was made for this model")


class UnknownArchitectureError(UnsupportedModelError):
    @classmethod
    def of(cls, model_type: str) -> Self:
        return cls(f"its architecture, {model_type:.60}, is none of this engine's")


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

    @classmethod
    def while_served(cls, name: str) -> Self:
        return cls(
            f"{name}, which the model reads as it runs, has changed or is gone. Unload the model "
            "with `tokenmill stop`, and it is loaded anew"
        )


class ExpertsUnreadError(EngineError):
    @classmethod
    def of(cls, error: BaseException) -> Self:
        cause = error.__cause__ or error
        return cls(
            f"The model's experts could not be read from disk ({cause}). Try again. If this "
            "comes back, set cache_dir to a folder on a sound disk."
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


class ConversionUnreadError(LoadError):
    """It may be sound, and the only copy, so it is not built again."""

    @classmethod
    def of(cls, file: Path, error: OSError) -> Self:
        return cls(
            f"The converted file {file} cannot be read ({error.strerror}). Try again. If this "
            "comes back, delete its folder, or set cache_dir to a folder on a sound disk."
        )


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


# Code and field. A subclass without a row gets its parent's.
_CODES: dict[type, tuple[str, str | None]] = {
    UnknownModelError: ("model_not_found", "model"),
    UnsupportedModelError: ("unsupported_model", "model"),
    FetchError: ("fetch_failed", "model"),
    InsufficientMemoryError: ("insufficient_memory", "model"),
    ModelBusyError: ("model_busy", "model"),
    OverloadedError: ("overloaded", None),
    LoadError: ("load_failed", "model"),
    ShuttingDownError: ("shutting_down", None),
    OutOfRetriesError: ("retries_exhausted", None),
    UnmetConstraintError: ("constraint_failed", None),
    EngineError: ("generation_failed", None),
}


class RequestError(Exception):
    """What a caller is told. `code` is as in the API, and `field` as the caller spelled it."""

    def __init__(self, code: str, message: str, field: str | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.field = field

    def __reduce__(self) -> tuple[object, ...]:
        """So that any subclass passes between processes, whatever its constructor takes."""
        return _blank, (type(self), *self.args), vars(self)

    @property
    def is_fault(self) -> bool:
        """Whether the trouble is ours, and not the request's."""
        return self.code in _FAULTS

    def naming_its_field(self) -> str:
        """For a dialect whose errors have only a message."""
        is_named = not self.field or self.field == "model" or f"'{self.field}'" in str(self)
        return str(self) if is_named else f"{self.field}: {self}"


def _blank(kind: type[RequestError], *arguments: object) -> RequestError:
    return kind.__new__(kind, *arguments)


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


class WrongTaskError(RequestError):
    """The model is for another task. Where that one is done depends on the caller."""

    def __init__(self, problem: str, task: str, *remedies: str) -> None:
        super().__init__("wrong_kind_of_model", " ".join([problem, *remedies]), "model")
        self.problem, self.task, self.remedies = problem, task, remedies


def as_request_error(error: Exception) -> RequestError:
    if isinstance(error, RequestError):
        return error
    for kind in type(error).__mro__:
        if kind in _CODES:
            code, field = _CODES[kind]
            # Their causes come from libraries, which name files. The log has them whole.
            hides = isinstance(error, LoadError | FetchError | UnsupportedModelError)
            own = RequestError(code, _FOLDERS.sub("", str(error)) if hides else str(error), field)
            own.__cause__ = error
            return own
    return RequestError("internal_error", "The server failed. Its log has the cause.")


def invalid_value(field: str, problem: str) -> RequestError:
    return RequestError("invalid_value", f"Invalid '{field}': {problem}", field)


def contradiction(field: str, other: str) -> RequestError:
    return invalid_value(field, f"it contradicts '{other}'. Remove one.")
