"""A table's rows as requests, and their results as new cells."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from engines.errors import RequestError
from server.batch.requests import Line, Source
from server.batch.results import Results
from server.batch.table_writing import free_name
from server.batch.tables import Row, Table
from server.client.bodies import choice_request, encoded, held_to, system_messages, user_message
from server.config.problems import ConfigError
from server.core.validation import Json, as_text

# Braces with a quote or a line break inside are an example of JSON.
_PLACE = re.compile(r"""\{\{|\}\}|\{([^{}"\r\n]*[^{}"\s][^{}"\r\n]*)\}""")
_ERROR = "error"
_OF_A_ROW = (None, "messages", "input")


@dataclass(frozen=True)
class Recipe:
    """What is asked of each row."""

    prompt: str
    system: str | None
    schema: Any
    labels: Mapping[str, str | None] | None
    sampling: Json

    @property
    def named_columns(self) -> list[str]:
        if not (names := list(filter(None, _PLACE.findall(self.prompt)))):
            raise ConfigError(
                '--prompt names no column. Put one in braces, as in "Sum up: {text}".'
            )
        return names

    @property
    def properties(self) -> list[str]:
        """Those of the schema, where they are all that a reply can have."""
        match self.schema:
            case {"properties": dict(named), **rest} if rest.get("type", "object") == "object":
                has_more = rest.keys() & {
                    "patternProperties",
                    "allOf",
                    "anyOf",
                    "oneOf",
                    "$ref",
                    "if",
                }
                return [] if has_more or rest.get("additionalProperties") else list(named)
        return []

    @property
    def new_columns(self) -> list[str]:
        return ["label", "probability"] if self.labels else self.properties or ["reply"]

    def body(self, cell: Callable[[str], str]) -> Json:
        depth = 0

        def filled(found: re.Match[str]) -> str:
            nonlocal depth
            if found[1]:
                return cell(found[1])
            if found[0] == "}}" and not depth:  # It ends nested JSON.
                return found[0]
            depth += 1 if found[0] == "{{" else -1
            return found[0][0]

        text = _PLACE.sub(filled, self.prompt)
        if self.labels:
            return choice_request(text, self.labels)
        body = {"messages": [*system_messages(self.system), user_message(text)]}
        if self.schema is None:
            return body | self.sampling
        # Another key would have no column.
        closed = {"type": "object", "additionalProperties": False} if self.properties else None
        return (
            body
            | {"temperature": 0}
            | self.sampling
            | held_to(self.schema | closed if closed else self.schema)
        )

    def cells(self, answer: Json) -> tuple[list[Any], str | None]:
        """And what is wrong with them."""
        if self.labels:
            [own] = answer["answers"]
            return [
                own["choice"],
                round(max(p["probability"] for p in own["probabilities"]), 4),
            ], None
        text = (choice := answer["choices"][0])["message"]["content"] or ""
        if choice["finish_reason"] == "length":
            problem = "The reply was cut off. Raise --max-tokens or --context, or ask for less."
            return [text] * (self.schema is None), problem
        value: Any = text if self.schema is None else json.loads(text)
        return [value.get(key) for key in self.properties] or [value], None


class Rows(Source):
    """A row's result holds for as long as its request is the same, wherever the row moves."""

    is_strict = False

    def __init__(self, table: Table, recipe: Recipe, model: str) -> None:
        super().__init__(table.path, model)
        self._table, self._recipe = table, recipe
        self._keys = {name: table.keys_of(name) for name in recipe.named_columns}
        self.added: list[str] = []
        """The names of the new columns."""
        for name in (*recipe.new_columns, _ERROR):
            self.added.append(free_name(name, [*table.columns.values(), *self.added]))
        self.failed, self.first_failure = 0, ""
        """These two are known once `answered` has been read."""
        self.digests.extend(self._digest(text) for _, text in self._texts())

    def spoils_all(self, refusal: RequestError) -> bool:
        return refusal.field not in _OF_A_ROW or refusal.code == "chat_template_error"

    def answered(self, results: Results) -> Iterator[tuple[Row, Json]]:
        number = 0
        for number, row in enumerate(self._table.rows(), 1):
            self.check_unchanged(number, text := self._text(row))
            cells, problem = (
                self._cells(results.of(number)) if text else ([], "The row has no text.")
            )
            if problem:
                self.failed += 1
                self.first_failure = self.first_failure or f"Line {row.line}: {problem}"
            cells += [None] * (len(self.added) - 1 - len(cells))
            yield row, dict(zip(self.added, [*cells, problem], strict=True))
        if number + 1 < len(self.digests):
            raise self._changed()

    def _cells(self, result: Json) -> tuple[list[Any], str | None]:
        if not (error := result["error"]):
            return self._recipe.cells(result["response"]["body"])
        if error["code"] == "context_length_exceeded":  # Its own remedy is a request's field.
            return [], "The row is too long for the model's context. Shorten or split it."
        return [], error["message"]

    def _texts(self) -> Iterator[tuple[int, bytes]]:
        return enumerate(map(self._text, self._table.rows()), 1)

    def _text(self, row: Row) -> bytes:
        found = {
            name: next((row.cells[key] for key in keys if key in row.cells), None)
            for name, keys in self._keys.items()
        }
        cells = {name: "" if own is None else as_text(own) for name, own in found.items()}
        if not any(cell.strip() for cell in cells.values()):
            return b""
        return encoded({"model": self._model, **self._recipe.body(cells.__getitem__)})

    def _line(self, number: int, text: bytes) -> Line:
        url = "/v1/decisions" if self._recipe.labels else "/v1/chat/completions"
        return Line(number, number, url, text, self._model)
