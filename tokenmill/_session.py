"""The library's calls, as requests to the core, and their errors and warnings."""

import io
import os
import sys
import traceback
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from functools import partial
from importlib.util import find_spec
from itertools import starmap, takewhile
from pathlib import Path
from typing import IO, Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter, ValidationError

from engines.errors import (
    EngineError,
    LoadError,
    NoSuchSourceError,
    RequestError,
    WrongTaskError,
    as_request_error,
)
from server.apis.openai.chat.completion import complete_chat
from server.apis.openai.decisions import create_decision
from server.apis.openai.search import embed_input, rank_documents
from server.client.bodies import (
    choice_request,
    encoded,
    file_part,
    held_to,
    image_part,
    system_messages,
    user_message,
)
from server.client.local import LocalClient, raised
from server.config.load import load_config
from server.config.problems import ConfigError, nearest
from server.core.context import Handler
from server.core.decisions import MOST_OPTIONS
from server.core.validation import Json
from tokenmill._schemas import Exact
from tokenmill._types import (
    Audio,
    Classification,
    Error,
    Many,
    Options,
    Passage,
    Prompt,
    Reply,
    Settings,
    Transcript,
)

T = TypeVar("T")

_OURS = ("tokenmill.", "server.client.")
_OF_THE_CALL = ("closed", "invalid_schema", "invalid_grammar", "wrong_kind_of_model")
"""These codes are no one input's."""
_OWN_FIELDS = ("model", "messages", "stream")


class Session:
    def __init__(
        self,
        model: str | os.PathLike[str],
        file: str | os.PathLike[str] | None,
        settings: Settings,
    ) -> None:
        _check_names(settings, Settings.__annotations__, "Set anything else in a config file.")
        if not find_spec("torch"):  # It would warn of that.
            os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
        name = model if isinstance(model, str) else os.path.abspath(model)  # noqa: PTH100
        with _as_error():
            config = load_config((), settings, os.fspath(file or ""), from_command=False)
            try:
                self.client = _loaded(LocalClient(config, name))
            except NoSuchSourceError as error:
                raise NoSuchSourceError(f"{error}{config.hint_for(error)}") from None

    def replies(self, prompts: Iterable[Prompt], options: Options, many: Many | None) -> list[Any]:
        with _as_error():
            return self._answers(
                complete_chat, map(self._writer(options, {}), prompts), _reply, many
            )

    def parsed(
        self, prompts: Iterable[Prompt], shape: Any, options: Options, many: Many | None
    ) -> list[Any]:
        if isinstance(shape, Mapping):
            raise TypeError(
                "shape must be a type, such as a Pydantic model. For a JSON schema, give `chat` "
                "a response_format in `extra`."
            )
        adapter = TypeAdapter(shape)
        form = held_to(adapter.json_schema(schema_generator=Exact))
        with _as_error():
            bodies = map(self._writer(options, form), prompts)
            return self._answers(complete_chat, bodies, partial(_validated, adapter), many)

    def classes(
        self,
        texts: Iterable[str],
        labels: Mapping[str, str | None],
        question: str | None,
        many: Many | None,
    ) -> list[Any]:
        if not all(isinstance(label, str) for label in labels):
            raise TypeError("labels must be strings.")
        if not 2 <= len(labels) <= MOST_OPTIONS:
            raise Error(f"Give from 2 to {MOST_OPTIONS} different labels.", "invalid_value")

        def body(index: int, text: object) -> Json:
            if not isinstance(text, str):  # Such as the NaN of a data frame's empty cell.
                raise TypeError(f"texts[{index}] must be a string, and is {text!r:.40}.")
            return choice_request(text, labels, question) | {"model": self.client.model}

        bodies = starmap(body, enumerate(texts))
        with _as_error():
            return self._answers(create_decision, bodies, _classification, many)

    def pieces(self, prompt: Prompt, options: Options) -> Generator[str]:
        with _as_error():
            body = self._writer(options, {})(prompt)
            with closing(self.client.stream_chat(body, _warn_of_loss)) as events:
                for event in events:
                    _warn_of_unstreamed(event, body)
                    for choice in event["choices"]:
                        if not choice["index"] and (text := choice["delta"].get("content")):
                            yield text

    def vectors(self, texts: list[str], truncation: str | None) -> NDArray[np.float32]:
        body = {"input": texts or ["."]}  # None has a width too.
        embedded = self._call(embed_input, body, truncation)
        _warn_of_cuts(embedded.read.cut)
        return np.array(embedded.vectors[: len(texts)], np.float32)

    def scores(self, query: str, documents: list[str], truncation: str | None) -> list[float]:
        ranked = self._call(rank_documents, {"query": query, "documents": documents}, truncation)
        _warn_of_cuts(ranked.get("truncated_inputs"))
        return _in_order((row["index"], row["relevance_score"]) for row in ranked["results"])

    def transcript(self, audio: Audio, body: Mapping[str, Any], *, translates: bool) -> Transcript:
        with _as_error(), _opened(audio) as file:
            heard = self.client.transcribe(file, dict(body), _warn, translates=translates)
        return Transcript(
            text=heard.text,
            language=heard.language,
            duration=heard.seconds,
            segments=[Passage(own.text.strip(), own.start, own.end) for own in heard.segments],
            words=[Passage(own.word, own.start, own.end) for own in heard.words],
            srt=heard.written("srt"),
            vtt=heard.written("vtt"),
        )

    def _call(self, handler: Handler[T], body: Json, truncation: str | None) -> T:
        with _as_error():
            own = {"model": self.client.model, "truncation": truncation}
            return self.client.call(handler, body | own)

    def _answers(
        self,
        handler: Handler[Any],
        bodies: Iterable[Json],
        read: Callable[[Json], object],
        many: Many | None,
    ) -> list[Any]:
        outcomes: list[tuple[int, object]] = []
        requests = ((index, handler, encoded(body)) for index, body in enumerate(bodies))
        with closing(self.client.call_many(requests)) as answers:
            for index, request, answer in answers:
                try:
                    with _as_error(f"{many.argument}[{index}]: " if many else ""):
                        body = raised(answer)
                        if names := ", ".join(request.ignored):
                            _warn_of_loss(names)
                        outcomes.append((index, read(body)))
                except Error as error:
                    if not (many and many.returns_errors) or error.code in _OF_THE_CALL:
                        raise
                    outcomes.append((index, Error(str(error), error.code)))  # With no frames.
        return _in_order(outcomes)

    def _writer(self, options: Options, form: Json) -> Callable[[Prompt], Json]:
        """Files and images are read once, however many prompts there are."""
        _check_names(options, Options.__annotations__, "Put the API's other fields in `extra`.")
        fields: Json = {name: value for name, value in options.items() if value is not None}
        extra, opening = fields.pop("extra", {}), system_messages(fields.pop("system", None))
        if taken := next(filter(extra.__contains__, _OWN_FIELDS), None):
            raise TypeError(f"The call sets {taken!r} itself. Remove it from `extra`.")
        attached: list[Json] = []
        for name, part in [("files", file_part), ("images", image_part)]:
            if isinstance(given := fields.pop(name, ()), str | bytes | os.PathLike):
                raise TypeError(f"{name} must be a list, even of one.")
            attached += map(part, given)
        fields |= form
        if overruled := [name for name in extra if fields.get(name, extra[name]) != extra[name]]:
            _warn_of_loss(", ".join(f"extra.{name}" for name in overruled))

        def body(prompt: Prompt) -> Json:
            messages = [*opening, *_messages(prompt, attached)]
            return {**extra, **fields, "model": self.client.model, "messages": messages}

        return body


def _loaded(client: LocalClient) -> LocalClient:
    try:
        client.load()
    except BaseException:
        client.close()
        raise
    return client


def _opened(audio: Audio) -> AbstractContextManager[IO[bytes]]:
    if isinstance(audio, bytes | bytearray | memoryview):
        return io.BytesIO(audio)
    if isinstance(audio, str | os.PathLike):
        try:
            return Path(audio).expanduser().open("rb")
        except OSError as error:
            raise Error(f"Cannot read {audio}: {error.strerror}.", "invalid_value") from error
    if not hasattr(audio, "seekable") or isinstance(audio, io.TextIOBase):
        raise TypeError("audio must be a path, a file's bytes, or a file that is open as binary.")
    return nullcontext(audio)


def _messages(prompt: Prompt, attached: list[Json]) -> list[Json]:
    if isinstance(prompt, str):
        return [user_message(prompt, attached)]
    if not _is_conversation(prompt):
        raise TypeError(
            "A prompt is a string, or a list of messages such as {'role': 'user', 'content': 'Hi'}."
            " For several prompts, use chat_many or parse_many."
        )
    messages = [dict(message) for message in prompt]
    if attached and messages:
        own = messages[-1].get("content") or []
        messages[-1]["content"] = [*attached, *([own] if isinstance(own, str) else own)]
    return messages


def _is_conversation(given: object) -> bool:
    return isinstance(given, Sequence) and all(isinstance(each, Mapping) for each in given)


def _reply(completion: Json) -> Reply:
    choice, usage = completion["choices"][0], completion["usage"]
    return Reply(
        text=choice["message"]["content"] or "",
        reasoning=choice["message"].get("reasoning_content", ""),
        finish_reason=choice["finish_reason"],
        prompt_tokens=usage["prompt_tokens"],
        completion_tokens=usage["completion_tokens"],
        raw=completion,
    )


def _classification(decision: Json) -> Classification:
    [answer] = decision["answers"]
    shares = {own["value"]: own["probability"] for own in answer["probabilities"]}
    return Classification(answer["choice"], shares[answer["choice"]], shares)


def _validated(adapter: TypeAdapter[T], completion: Json) -> T:
    if (reply := _reply(completion)).finish_reason == "length":
        raise RequestError(
            "reply_cut_off",
            f"The reply was cut off after {reply.completion_tokens} tokens. Raise max_tokens or "
            "context, remove any stop, or bound the schema's strings and lists.",
        )
    try:
        return adapter.validate_json(reply.text)
    except ValidationError as error:
        problem = "The reply fails a check that its JSON schema does not state, so say it in"
        raise RequestError("validation_failed", f"{problem} the prompt. {error}") from error


def _in_order(numbered: Iterable[tuple[int, T]]) -> list[T]:
    return [value for _, value in sorted(numbered, key=lambda pair: pair[0])]


def _check_names(given: Mapping[str, Any], known: Mapping[str, Any], remedy: str) -> None:
    for name in given.keys() - known.keys():
        raise TypeError(
            f"Unknown argument {name!r}; the nearest is {nearest(name, known)!r}. {remedy}"
        )


@contextmanager
def _as_error(place: str = "") -> Iterator[None]:
    try:
        yield
    except WrongTaskError as error:
        raise Error(f"{place}{error.problem} Load a model of that kind.", error.code) from None
    except RequestError as error:
        raise Error(place + str(error), error.code) from error.__cause__
    except EngineError as error:
        cause = error if isinstance(error, LoadError) else None  # The others say it all.
        raise Error(str(error), as_request_error(error).code) from cause
    except ConfigError as error:
        raise Error(str(error), "invalid_setting") from None


def _warn(message: str) -> None:
    """It points at the caller's own line."""
    modules = (
        frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe())
    )
    depth = len([*takewhile(lambda name: name.startswith(_OURS), modules)])
    warnings.warn(message, stacklevel=depth + 1)


def _warn_of_loss(names: str) -> None:
    _warn(f"Tokenmill loosened or left out: {names}")


def _warn_of_cuts(indices: list[int] | None) -> None:
    if indices:
        _warn(f"Tokenmill cut these texts to fit the model, by index: {indices}")


def _warn_of_unstreamed(event: Json, asked: Json) -> None:
    """A stream has only the first reply's text, with no `raw` to look in."""
    is_limited = asked.keys() & {"max_tokens", "max_completion_tokens"}
    for choice in (choice for choice in event["choices"] if choice["finish_reason"]):
        if dropped := event.get("dropped_messages"):
            _warn(f"Tokenmill dropped {dropped} old messages that did not fit.")
        if choice["index"]:
            _warn("A stream has only the first of `n` replies. Use `chat`, whose `raw` has all.")
        elif choice["finish_reason"] == "tool_calls" or asked.get("logprobs"):
            _warn("A stream leaves out tool calls and logprobs. Use `chat`, whose `raw` has them.")
        elif choice["finish_reason"] == "length" and not is_limited:
            _warn("The reply was cut off at the end of the context. Shorten the prompt.")
