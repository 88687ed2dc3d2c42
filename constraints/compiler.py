"""From what a request asks for to the form of its reply, for one model."""

import json
import threading
from collections import OrderedDict
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any

import regex

from constraints.checked import Checked
from constraints.errors import ConstraintError
from constraints.form import Form, JsonReading
from constraints.matcher import Matcher
from constraints.pieces import Pieces
from constraints.scanner import Scanner
from constraints.schema.grammar import Grammars, json_grammar
from constraints.schema.patterns import literal
from constraints.schema.plan import SchemaPlan, plan_schema
from constraints.schema.walk import Schema
from constraints.specs import Output, Tool, Tools, lark_for
from constraints.tools.content import Calls, Either, FreeText, WithoutCallPrefix
from constraints.tools.formats import CallFormat
from constraints.tools.free_input import FreeInputs, wrapping_for
from constraints.tools.grammar import CallGrammar, text_kinds, text_not_starting_with
from constraints.tools.notations import Tags
from constraints.tools.plans import plan_outline, plan_tools
from constraints.tools.reading import CallReading, KnownTools
from constraints.types import Constraint
from constraints.workers import WORKERS
from tokenizers_ext.tokenizer import Tokenizer

_CACHED_FORMS, _CACHED_BYTES = 64, 2**21
# After that many tools have run out of time, the rest get no try of their own.
_MOST_FAILURES = 2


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
        self._wrapping = cache(wrapping_for)
        self._recent = OrderedDict[str, Form]()
        self._lock = threading.Lock()

    @property
    def pieces(self) -> Pieces:
        # Built on first use: it costs time and memory that plain chat does not need.
        with self._lock:
            self._pieces = self._pieces or self._build_pieces()
            return self._pieces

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
            form = self._with_calls(form, tools) if tools else form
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

        checked = Checked({None: plan}, grammars, JsonReading(), self.pieces)
        unknown = [(None, pointer) for pointer in plan.unknown]
        return Form(checked, must_be_whole=True, may_take_back=bool(plan.holds), unknown=unknown)

    def _with_calls(self, content: Form, tools: Tools) -> Form:
        if not tools.offered:
            if content.constraint:
                return content
            form, opener = tools.format, literal(tools.format.opener)
            text: Constraint = FreeText(form, self.pieces)
            if not form.follows_text:
                text = self._not_starting_with(opener or form.head_pattern('[^"]*'), text, form)
            return replace(content, constraint=text, markers=self._markers(form))
        grammars = {tool.name: self._input(tool) for tool in tools.offered if tool.input}
        plans, notation = self._plans(tools), tools.format.arguments
        with suppress(ConstraintError):
            return self._call_form(content, tools, plans, grammars)
        plans = {t.name: self._sound_plan(t, tools, plans[t.name]) for t in tools.offered}
        with suppress(ConstraintError):
            return self._call_form(content, tools, plans, grammars)
        for tool in tools.offered:  # Each compiles alone, and all together are too much.
            if not tool.strict:
                plans[tool.name] = plan_outline(tool.parameters or {}, notation)
        return self._call_form(content, tools, plans, grammars)

    def _markers(self, form: CallFormat) -> dict[int, bytes]:
        """Those that are special tokens."""
        tokenizer = self.pieces.tokenizer
        ids = {tokenizer.token_to_id(text): text.encode() for text in form.all_markers}
        return {id_: ids[id_] for id_ in sorted(tokenizer.special_ids.intersection(ids))}

    def _not_starting_with(self, opener: str, text: Constraint, form: CallFormat) -> Constraint:
        grammar = text_not_starting_with(opener, self._markers(form))
        return WithoutCallPrefix(text, Matcher.build(grammar, self.pieces, any_spelling=True))

    def _sound_plan(self, tool: Tool, tools: Tools, plan: SchemaPlan) -> SchemaPlan:
        """Its own if that gives a grammar, or else a looser one."""
        notation = tools.format.arguments
        try:
            self._call_form(Form(), tools, {tool.name: plan}, {})
            return plan
        except ConstraintError as error:
            if tool.strict:
                raise ConstraintError(str(error), tool.name) from error
        with suppress(ConstraintError):
            plan = plan_outline(tool.parameters or {}, notation)
            self._call_form(Form(), tools, {tool.name: plan}, {})
            return plan
        return plan_outline({}, notation)

    def _input(self, tool: Tool) -> Matcher:
        try:
            grammar = [{"lark_grammar": self._run(lark_for, tool.input)}]
            return Matcher.build(grammar, self.pieces, any_spelling=True)
        except ConstraintError as error:
            raise ConstraintError(str(error), tool.name) from error

    def _plans(self, tools: Tools) -> dict[str, SchemaPlan]:
        notation, failures = tools.format.arguments, 0
        try:
            together = self._run(plan_tools, tools.offered, notation)
            return {tool.name: plan for tool, plan in zip(tools.offered, together, strict=True)}
        except ConstraintError as error:
            if error.tool is not None:
                raise
        plans = {}
        for tool in tools.offered:  # The worker died, and one by one they show of which.
            try:
                if tool.strict or failures < _MOST_FAILURES:
                    [plans[tool.name]] = self._run(plan_tools, [tool], notation)
                    continue
            except ConstraintError as error:
                if tool.strict:
                    raise ConstraintError(str(error), tool.name) from error
                failures += 1
            plans[tool.name] = plan_outline(tool.parameters or {}, notation)
        return plans

    def _call_form(
        self,
        content: Form,
        tools: Tools,
        plans: Mapping[str, SchemaPlan],
        inputs: Mapping[str, Matcher],
    ) -> Form:
        pieces, form = self.pieces, tools.format
        markers = self._markers(form)
        special = {text.decode(): id_ for id_, text in markers.items()}
        text_first = bool(form.follows_text and not tools.required and not content.constraint)

        def grammars(schemas: Sequence[Schema]) -> Grammars:
            by_name = dict(zip(plans, schemas, strict=True))
            return CallGrammar(form, special, inputs).build(by_name, parallel=tools.parallel)

        head = form.head_pattern(f"(?P<name>{'|'.join(map(literal, plans))})")
        # With no opener, only a whole head tells a call from other JSON.
        opener = literal(form.opener) or "|".join([*map(literal, special), head])
        is_tagged = isinstance(form.arguments, Tags)
        kinds = {name: text_kinds(p.masked) for name, p in plans.items() if is_tagged}
        patterns = regex.compile(opener.encode()), regex.compile(head.encode())
        keys = {name: plan.masked.get("properties", ()) for name, plan in plans.items()}
        starts = form.starts(keys) if text_first else {}
        scanner = Scanner.of(starts, form.opener) if starts else None
        reading = CallReading(KnownTools(form, *patterns, kinds), scanner)
        checked = Checked(dict(plans.items()), grammars, reading, pieces)
        calls: Calls = checked
        if inputs:
            calls = FreeInputs(checked, reading, inputs, self._wrapping(pieces, form.arguments))
        constraint: Constraint = calls
        if text_first:
            constraint = FreeText(form, pieces, starts, calls)
        elif not tools.required:
            text = content.constraint or FreeText(form, pieces)
            constraint = Either([self._not_starting_with(opener, text, form), calls])
        unknown = [(name, pointer) for name, plan in plans.items() for pointer in plan.unknown]
        return replace(
            content,
            constraint=constraint,
            reading=reading,
            markers=markers,
            may_take_back=content.may_take_back or any(plan.holds for plan in plans.values()),
            unknown=[*content.unknown, *unknown],
        )
