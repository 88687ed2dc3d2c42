"""From what a request asks for to the form of its reply, for one model."""

import json
import threading
from collections import OrderedDict
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from constraints.checked import Checked, matchers_for
from constraints.errors import ConstraintError
from constraints.form import Form
from constraints.matcher import Grammars, Matcher
from constraints.pieces import Pieces
from constraints.reading import JsonReading
from constraints.schema.check import Checker
from constraints.schema.grammar import json_grammar
from constraints.schema.plan import SchemaPlan, plan_schema
from constraints.schema.walk import Schema
from constraints.specs import Output, Tools, lark_for
from constraints.tools.calls import CallCompiler
from constraints.workers import WORKERS
from tokenizers_ext.tokenizer import Tokenizer

_CACHED_FORMS, _CACHED_BYTES = 64, 2**21


class Compiler:
    def __init__(
        self,
        tokenizer: Tokenizer,
        size: int,
        end_ids: Collection[int],
        run: Callable[..., Any] = WORKERS.run,
        most_bytes: int = 2**20,
    ) -> None:
        """`size` counts the model's logits. `run` calls a function that may take long."""
        self._build_pieces = partial(Pieces, tokenizer, size, end_ids)
        self._run = run
        self._most_bytes = most_bytes
        self._pieces: Pieces | None = None
        self._recent = OrderedDict[str, Form]()
        self._lock = threading.Lock()

    @property
    def pieces(self) -> Pieces:
        # Built on first use: it costs time and memory that plain chat does not need.
        with self._lock:
            self._pieces = self._pieces or self._build_pieces()
            return self._pieces

    @cached_property
    def _calls(self) -> CallCompiler:
        return CallCompiler(self.pieces, self._run)

    def compile(self, output: Output | None, tools: Tools | None = None, owner: str = "") -> Form:
        """Owners share no results: a quick answer would tell one what another had sent."""
        if not (output or tools):
            return Form()
        key = json.dumps([output, tools, owner], default=vars)
        if len(key) > self._most_bytes:
            raise ConstraintError(
                f"it is over the limit of {self._most_bytes:d} bytes (max_schema_size)"
            )
        with self._lock:
            form = self._recent.get(key)
        if not form:
            form = self._content(output) if output else Form()
            form = self._calls.compile(form, tools) if tools else form
            form = replace(form, decides_the_end=True)
        with self._lock:
            self._recent[key] = form
            self._recent.move_to_end(key)
            while len(self._recent) > _CACHED_FORMS or sum(map(len, self._recent)) > _CACHED_BYTES:
                self._recent.popitem(last=False)
        return form

    def _content(self, output: Output) -> Form:
        if output.kind != "json":
            matcher = Matcher.build([{"lark_grammar": self._run(lark_for, output)}], self.pieces)
            return Form(matcher, must_be_whole=True, keeps_leading_space=True)
        plan: SchemaPlan = self._run(plan_schema, output.value)
        lead = '" "? ' if self.pieces.tokenizer.drops_leading_space else ""

        def grammars(schemas: Sequence[Schema]) -> Grammars:
            return [{"lark_grammar": f"start: {lead}@json"}, *map(json_grammar, schemas)]

        checked = Checked(
            *matchers_for([plan], grammars, self.pieces),
            JsonReading(),
            {None: Checker(plan)},
            self.pieces,
        )
        unknown = [(None, pointer) for pointer in plan.unknown]
        return Form(checked, must_be_whole=True, may_take_back=bool(plan.holds), unknown=unknown)
