"""The library's calls. The engine is imported by the first `load`, and not with this."""

from __future__ import annotations

import os
import weakref
from collections.abc import Generator, Iterable, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar, Unpack, overload

from tokenmill._types import (
    Audio,
    Classification,
    Error,
    Many,
    Options,
    Prompt,
    Reply,
    Settings,
    Transcript,
)

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from tokenmill._session import Session

T = TypeVar("T")
_Truncation = Literal["auto", "disabled"] | None
_Labels = Iterable[str] | Mapping[str, str | None]
_No = Literal[False]
_PACKAGES = ("server", "engines", "constraints", "tokenizers_ext")
_LOADING: list[int] = []
"""The process of each load that is under way."""


def load(
    model: str | os.PathLike[str],
    *,
    config: str | os.PathLike[str] | None = None,
    **settings: Unpack[Settings],
) -> Model:
    """A Hugging Face id, a folder, a GGUF file, or a name from Ollama or the config.

    It is downloaded and converted the first time.
    """
    _check_not_hidden()
    if set(_LOADING) - {os.getpid()}:  # That thread's locks, on imports too, stay taken for good.
        problem = "This process was forked while another thread loaded a model."
        raise Error(f"{problem} Fork after that, or use the start method 'spawn'.", "forked")
    _LOADING.append(os.getpid())
    try:
        from tokenmill._session import Session

        return Model(Session(model, config, settings))
    finally:
        _LOADING.remove(os.getpid())


def _check_not_hidden() -> None:
    """The engine's packages have common names, which a program's own modules may take first."""
    for name in _PACKAGES:
        found, ours = find_spec(name), Path(__file__).parents[1] / name / "__init__.py"
        if found and found.origin and Path(found.origin).resolve() != ours.resolve():
            message = f"{found.origin} hides Tokenmill's own package {name!r}."
            raise Error(f"{message} Rename it, or move it into a package.", "hidden_package")


class Model:
    """Made by `load`. Threads may share one, and their requests then run together."""

    def __init__(self, session: Session) -> None:
        self._session = session
        weakref.finalize(self, session.client.stop)

    @property
    def name(self) -> str:
        return self._session.client.model

    def chat(self, prompt: Prompt, **options: Unpack[Options]) -> Reply:
        reply: Reply = self._session.replies([prompt], options, None)[0]
        return reply

    @overload
    def chat_many(
        self, prompts: Iterable[Prompt], *, return_errors: _No = False, **options: Unpack[Options]
    ) -> list[Reply]: ...
    @overload
    def chat_many(
        self, prompts: Iterable[Prompt], *, return_errors: bool, **options: Unpack[Options]
    ) -> list[Reply | Error]: ...
    def chat_many(
        self, prompts: Iterable[Prompt], *, return_errors: bool = False, **options: Unpack[Options]
    ) -> list[Any]:
        """Run together, which is several times as fast. The replies are in the prompts' order.

        With `return_errors`, the `Error` of a prompt that fails stands in its place.
        """
        return self._session.replies(
            _several(prompts, "prompts"), options, Many("prompts", return_errors)
        )

    def stream(self, prompt: Prompt, **options: Unpack[Options]) -> Generator[str, None, None]:
        """The reply's text, piece by piece. Leaving the loop, or closing this, stops the work."""
        yield from self._session.pieces(prompt, options)

    @overload
    def parse(self, prompt: Prompt, shape: type[T], **options: Unpack[Options]) -> T: ...
    @overload  # Such as a Literal or a union, which are no classes.
    def parse(self, prompt: Prompt, shape: Any, **options: Unpack[Options]) -> Any: ...
    def parse(self, prompt: Prompt, shape: Any, **options: Unpack[Options]) -> Any:
        """A reply held to the schema of a Pydantic model, or of any type that Pydantic takes."""
        return self._session.parsed([prompt], shape, options, None)[0]

    @overload
    def parse_many(
        self,
        prompts: Iterable[Prompt],
        shape: type[T],
        *,
        return_errors: _No = False,
        **options: Unpack[Options],
    ) -> list[T]: ...
    @overload
    def parse_many(
        self,
        prompts: Iterable[Prompt],
        shape: type[T],
        *,
        return_errors: bool,
        **options: Unpack[Options],
    ) -> list[T | Error]: ...
    @overload
    def parse_many(
        self,
        prompts: Iterable[Prompt],
        shape: Any,
        *,
        return_errors: bool = False,
        **options: Unpack[Options],
    ) -> list[Any]: ...
    def parse_many(
        self,
        prompts: Iterable[Prompt],
        shape: Any,
        *,
        return_errors: bool = False,
        **options: Unpack[Options],
    ) -> list[Any]:
        many = Many("prompts", return_errors)
        return self._session.parsed(_several(prompts, "prompts"), shape, options, many)

    @overload  # A string is also an iterable of strings.
    def classify(  # type: ignore[overload-overlap]
        self, texts: str, labels: _Labels, *, question: str | None = None
    ) -> Classification: ...
    @overload
    def classify(
        self,
        texts: Iterable[str],
        labels: _Labels,
        *,
        question: str | None = None,
        return_errors: _No = False,
    ) -> list[Classification]: ...
    @overload
    def classify(
        self,
        texts: Iterable[str],
        labels: _Labels,
        *,
        question: str | None = None,
        return_errors: bool,
    ) -> list[Classification | Error]: ...
    def classify(
        self,
        texts: Iterable[str],
        labels: _Labels,
        *,
        question: str | None = None,
        return_errors: bool = False,
    ) -> Any:
        """The likeliest label for each text, or for one string. Labels may map to descriptions."""
        named = labels if isinstance(labels, Mapping) else dict.fromkeys(_several(labels, "labels"))
        if isinstance(texts, str):
            return self._session.classes([texts], named, question, None)[0]
        return self._session.classes(texts, named, question, Many("texts", return_errors))

    def embed(
        self, texts: str | Iterable[str], *, truncation: _Truncation = None
    ) -> NDArray[np.float32]:
        """A row for each text, or one vector for one string. A long one is read in windows."""
        if isinstance(texts, str):
            return self._session.vectors([texts], truncation).ravel()
        return self._session.vectors(list(texts), truncation)

    def rerank(
        self, query: str, documents: Iterable[str], *, truncation: _Truncation = None
    ) -> list[float]:
        """A score for each document, in their order. Higher is more relevant."""
        return self._session.scores(query, list(_several(documents, "documents")), truncation)

    def transcribe(
        self,
        audio: Audio,
        *,
        language: str | None = None,
        prompt: str | None = None,
        temperature: float = 0,
        translate: bool = False,
        words: bool = False,
    ) -> Transcript:
        """What it says. `translate` is into English. `words` times each one."""
        fields = {"language": language, "prompt": prompt, "temperature": temperature}
        times = {"timestamp_granularities": ["word"] * words}
        return self._session.transcript(audio, fields | times, translates=translate)

    def close(self) -> None:
        """Frees its memory. Calls that are under way raise an `Error`."""
        self._session.client.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<tokenmill.Model {self.name!r}>"


def _several(items: Iterable[T], name: str) -> Iterable[T]:
    if isinstance(items, str):  # It would pass for a list of letters.
        raise TypeError(f"{name} must be a list, and not one string.")
    return items
