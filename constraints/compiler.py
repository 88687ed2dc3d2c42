"""From what a request asks for to the form of its reply, for one model."""

import json
import threading
from collections import OrderedDict
from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from constraints.checked import Checked
from constraints.either import Either
from constraints.errors import ConstraintError
from constraints.form import Form
from constraints.matcher import Grammars, Matcher
from constraints.pieces import Pieces
from constraints.reading import JsonReading
from constraints.schema.check import Checker
from constraints.schema.grammar import json_grammar
from constraints.schema.plan import SchemaPlan, plan_schema
from constraints.schema.walk import Schema
from constraints.specs import Output, Tools, lark_for, plan_tools
from constraints.tools.beside import BesideCalls
from constraints.tools.grammar import CallGrammar, free_text
from constraints.tools.parameters import for_tags, text_kinds
from constraints.tools.reading import CallReading, KnownTools
from constraints.types import Constraint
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

    def compile(self, output: Output | None, tools: Tools | None = None) -> Form:
        if not (output or tools):
            return Form()
        key = json.dumps([part and vars(part) for part in (output, tools)], default=asdict)
        if len(key) > self._most_bytes:
            raise ConstraintError(
                f"it is over the limit of {self._most_bytes:d} bytes (max_schema_size)"
            )
        with self._lock:
            form = self._recent.get(key)
        if not form:
            form = self._content(output) if output else Form()
            form = self._with_tools(form, tools) if tools else form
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
            *self._matchers([plan], grammars), JsonReading(), {None: Checker(plan)}, self.pieces
        )
        unknown = [(None, pointer) for pointer in plan.unknown]
        return Form(checked, must_be_whole=True, may_take_back=bool(plan.holds), unknown=unknown)

    def _with_tools(self, content: Form, tools: Tools) -> Form:
        pieces, form, names = self.pieces, tools.format, list(tools.parameters)
        if not names:
            free = content.constraint or Matcher.build(free_text(form), pieces)
            return replace(content, constraint=free)
        plans: list[SchemaPlan] = self._run(plan_tools, list(tools.parameters.values()))
        plans = list(map(for_tags, plans)) if form.tagged_arguments else plans
        special = {
            text: id_
            for text in (form.opener, form.optional_lead, *form.markers)
            if (id_ := pieces.tokenizer.token_to_id(text)) in pieces.tokenizer.special_ids
            and id_ is not None
        }
        text_first = bool(form.opener and not tools.required and not content.constraint)

        def grammars(schemas: Sequence[Schema]) -> Grammars:
            by_name = dict(zip(names, schemas, strict=True))
            builder = CallGrammar(form, special)
            return builder.build(by_name, text_first=text_first, parallel=tools.parallel)

        heads = {form.head_of(name).encode(): name for name in names}
        # Constrained content may start as a call does, so there only a whole head tells them apart.
        bare = list(heads) if content.constraint else [form.bare_start.encode()]
        openers = [form.opener.encode()] if form.opener else [*bare, *map(str.encode, special)]
        pairs = list(zip(names, plans, strict=True))
        kinds = {name: text_kinds(plan.masked) for name, plan in pairs if form.tagged_arguments}
        reading = CallReading(KnownTools(form, heads, kinds, tuple(openers), not text_first))
        checkers: dict[str | None, Checker] = {name: Checker(plan) for name, plan in pairs}
        calls: Constraint = Checked(*self._matchers(plans, grammars), reading, checkers, pieces)
        if content.constraint and not tools.required:
            calls = Either([BesideCalls(content.constraint, openers, pieces), calls])
        elif not (text_first or tools.required):
            calls = Either([Matcher.build(free_text(form), pieces), calls])
        unknown = [(n, pointer) for n, plan in enumerate(plans) for pointer in plan.unknown]
        return replace(
            content,
            constraint=calls,
            reading=reading,
            markers={id_: text.encode() for text, id_ in special.items()},
            may_take_back=content.may_take_back or any(plan.holds for plan in plans),
            unknown=[*content.unknown, *unknown],
        )

    def _matchers(
        self, plans: Sequence[SchemaPlan], grammars: Callable[[Sequence[Schema]], Grammars]
    ) -> tuple[Matcher, Matcher | None]:
        """The usual one, and the narrow one if there is any."""
        usual = Matcher.build(grammars([plan.masked for plan in plans]), self.pieces)
        if not any(plan.narrow for plan in plans):
            return usual, None
        return usual, Matcher.build(grammars([p.narrow or p.masked for p in plans]), self.pieces)
