"""From the tools of a request to the form of its reply."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any

import regex

from constraints.checked import Checked, matchers_for
from constraints.either import Either
from constraints.errors import ConstraintError
from constraints.form import Form
from constraints.literals import literal
from constraints.matcher import Grammars, Matcher
from constraints.pieces import Pieces
from constraints.schema.check import Checker
from constraints.schema.plan import SchemaPlan
from constraints.schema.walk import Schema
from constraints.specs import Tool, Tools, lark_for
from constraints.tools.beside import BesideCalls
from constraints.tools.free_input import FreeInputs, wrapping_for
from constraints.tools.grammar import CallGrammar, free_text, text_not_starting_with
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
            free = content.constraint or Matcher.build(free_text(tools.format), self._pieces)
            return replace(content, constraint=free)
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
        special = {
            text: id_
            for text in (form.opener, form.optional_lead, *form.markers)
            if (id_ := pieces.tokenizer.token_to_id(text)) in pieces.tokenizer.special_ids
            and id_ is not None
        }
        text_first = bool(form.follows_text and not tools.required and not content.constraint)

        def grammars(schemas: Sequence[Schema]) -> Grammars:
            by_name = dict(zip(plans, schemas, strict=True))
            builder = CallGrammar(form, special, inputs)
            return builder.build(by_name, text_first=text_first, parallel=tools.parallel)

        head = form.head_pattern(f"(?P<name>{'|'.join(map(literal, plans))})")
        # With no opener, only a whole head tells a call from other JSON.
        opener = literal(form.opener) or "|".join([*map(literal, special), head])
        is_tagged = isinstance(form.arguments, Tags)
        kinds = {name: text_kinds(p.masked) for name, p in plans.items() if is_tagged}
        patterns = regex.compile(opener.encode()), regex.compile(head.encode())
        reading = CallReading(KnownTools(form, *patterns, kinds, only_at_start=not text_first))
        checkers: dict[str | None, Checker] = {name: Checker(p) for name, p in plans.items()}
        matchers = matchers_for([*plans.values()], grammars, pieces)
        calls: Constraint = Checked(*matchers, reading, checkers, pieces)
        if inputs:
            calls = FreeInputs(calls, reading, inputs, self._wrapping(form.arguments))
        if not (text_first or tools.required):
            no_call = Matcher.build(text_not_starting_with(opener), pieces, any_spelling=True)
            text = BesideCalls(content.constraint, no_call) if content.constraint else no_call
            calls = Either([text, calls])
        unknown = [(name, pointer) for name, plan in plans.items() for pointer in plan.unknown]
        return replace(
            content,
            constraint=calls,
            reading=reading,
            markers={id_: text.encode() for text, id_ in special.items()},
            may_take_back=content.may_take_back or any(plan.holds for plan in plans.values()),
            unknown=[*content.unknown, *unknown],
        )
