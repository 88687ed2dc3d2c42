"""From the tools of a request to the form of its reply."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any

import regex

from constraints.checked import Checked, matchers_for
from constraints.errors import ConstraintError
from constraints.form import Form
from constraints.literals import literal
from constraints.matcher import Grammars, Matcher
from constraints.pieces import Pieces
from constraints.scanner import Scanner
from constraints.schema.check import Checker
from constraints.schema.plan import SchemaPlan
from constraints.schema.walk import Schema
from constraints.specs import Tool, Tools, lark_for
from constraints.tools.content import BesideCalls, Calls, Either, FreeText
from constraints.tools.formats import CallFormat
from constraints.tools.free_input import FreeInputs, wrapping_for
from constraints.tools.grammar import CallGrammar, text_not_starting_with
from constraints.tools.notations import Tags
from constraints.tools.parameters import text_kinds
from constraints.tools.plans import plan_outline, plan_tools
from constraints.tools.reading import CallReading, KnownTools
from constraints.types import Constraint

# After that many tools have run out of time, the rest get no try of their own.
_MOST_FAILURES = 2


class CallCompiler:
    def __init__(self, pieces: Pieces, run: Callable[..., Any]) -> None:
        self._pieces, self._run = pieces, run
        self._wrapping = cache(partial(wrapping_for, pieces))

    def compile(self, content: Form, tools: Tools) -> Form:
        if not tools.offered:
            if content.constraint:
                return content
            form, opener = tools.format, literal(tools.format.opener)
            text: Constraint = FreeText(form, self._pieces)
            if not form.follows_text:
                text = self._not_starting_with(opener or form.head_pattern('[^"]*'), text, form)
            return replace(content, constraint=text, markers=self._markers(form))
        grammars = {tool.name: self._input(tool) for tool in tools.offered if tool.input}
        plans, notation = self._plans(tools), tools.format.arguments
        with suppress(ConstraintError):
            return self._form(content, tools, plans, grammars)
        plans = {t.name: self._sound_plan(t, tools, plans[t.name]) for t in tools.offered}
        with suppress(ConstraintError):
            return self._form(content, tools, plans, grammars)
        for tool in tools.offered:  # Each compiles alone, and all together are too much.
            if not tool.strict:
                plans[tool.name] = plan_outline(tool.parameters or {}, notation)
        return self._form(content, tools, plans, grammars)

    def _markers(self, form: CallFormat) -> dict[int, bytes]:
        """Those that are special tokens."""
        tokenizer = self._pieces.tokenizer
        ids = {tokenizer.token_to_id(text): text.encode() for text in form.all_markers}
        return {id_: ids[id_] for id_ in sorted(tokenizer.special_ids.intersection(ids))}

    def _not_starting_with(self, opener: str, text: Constraint, form: CallFormat) -> Constraint:
        grammar = text_not_starting_with(opener, self._markers(form))
        return BesideCalls(text, Matcher.build(grammar, self._pieces, any_spelling=True))

    def _sound_plan(self, tool: Tool, tools: Tools, plan: SchemaPlan) -> SchemaPlan:
        """Its own if that gives a grammar, or else a looser one."""
        notation = tools.format.arguments
        try:
            self._form(Form(), tools, {tool.name: plan}, {})
            return plan
        except ConstraintError as error:
            if tool.strict:
                raise ConstraintError(str(error), tool.name) from error
        with suppress(ConstraintError):
            plan = plan_outline(tool.parameters or {}, notation)
            self._form(Form(), tools, {tool.name: plan}, {})
            return plan
        return plan_outline({}, notation)

    def _input(self, tool: Tool) -> Matcher:
        try:
            grammar = [{"lark_grammar": self._run(lark_for, tool.input)}]
            return Matcher.build(grammar, self._pieces, any_spelling=True)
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

    def _form(
        self,
        content: Form,
        tools: Tools,
        plans: Mapping[str, SchemaPlan],
        inputs: Mapping[str, Matcher],
    ) -> Form:
        pieces, form = self._pieces, tools.format
        markers = self._markers(form)
        special = {text.decode(): id_ for id_, text in markers.items()}
        text_first = bool(form.follows_text and not tools.required and not content.constraint)

        def grammars(schemas: Sequence[Schema]) -> Grammars:
            by_name = dict(zip(plans, schemas, strict=True))
            builder = CallGrammar(form, special, inputs)
            return builder.build(by_name, parallel=tools.parallel)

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
        checkers: dict[str | None, Checker] = {name: Checker(p) for name, p in plans.items()}
        matchers = matchers_for([*plans.values()], grammars, pieces)
        checked = Checked(*matchers, reading, checkers, pieces)
        calls: Calls = checked
        if inputs:
            calls = FreeInputs(checked, reading, inputs, self._wrapping(form.arguments))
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
