"""What can be asked of a reply, and the part of compiling that needs no vocabulary."""

import re
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from llguidance import LLMatcher, regex_to_lark
from llguidance.gbnf_to_lark import any_to_lark

from constraints.errors import ConstraintError
from constraints.schema.grammar import LIMITS
from constraints.schema.patterns import literal
from constraints.schema.walk import Schema
from constraints.tools.formats import CallFormat

_PROBLEM_CHARACTERS = 400
_UNENFORCED_OPTION = re.compile(
    r"^\s*[\w-]+\s*\[[^\]]*\b(temperature|stop|max_tokens)\s*=", re.MULTILINE
)
_PIECE = re.compile(r"\\.|\[(?:\\.|[^\]\\])*\]|.", re.DOTALL)
_LARK_START = re.compile(r"^\s*\??start\s*:", re.MULTILINE)
# Comments, strings and regexes, and then what is left in angle brackets.
_SPECIAL_TOKEN = re.compile(r'(?://|#).*|"(?:\\.|[^"\\])*"|/(?:\\.|[^/\\])+/|(<[^<>\s]+>)')
_ASSERTIONS = ("^", "$", r"\b", r"\B")


@dataclass(frozen=True)
class Output:
    """What a reply's content must be."""

    kind: Literal["json", "regex", "choice", "grammar"]
    value: Any
    """A schema; a regex; a list of strings; or Lark or GBNF."""


@dataclass(frozen=True)
class Tool:
    name: str
    parameters: Schema | None = None
    strict: bool = False
    """Whether a schema that cannot be enforced is refused, and not loosened."""
    input: Output | None = None
    """For a tool whose one argument is text: the regex or grammar that it keeps to."""


@dataclass(frozen=True)
class Tools:
    format: CallFormat
    offered: Sequence[Tool]
    """Those that may be called. With none, no call can be opened."""
    required: bool = False
    parallel: bool = True


def lark_for(output: Output) -> str:
    """For any kind but JSON."""
    if output.kind == "grammar":
        lark = _as_lark(output.value)
    elif output.kind == "choice":
        lark = f"start: /{regex_to_lark('|'.join(map(literal, output.value)) or '(?:)', '')}/"
    else:
        lark = f"start: /{regex_to_lark(output.value or '(?:)')}/"
    if problem := LLMatcher.validate_grammar(LLMatcher.grammar_from_lark(lark), limits=LIMITS):
        located = output.kind == "regex" and _regex_problem(output.value, problem)
        raise ConstraintError(located or problem.partition("\n")[0][:_PROBLEM_CHARACTERS])
    return lark


def _as_lark(grammar: str) -> str:
    try:
        lark: str = grammar if _LARK_START.search(grammar) else any_to_lark(grammar)
    except Exception as error:  # Its parser raises bare Exceptions.
        problem = str(error)[:_PROBLEM_CHARACTERS]
        raise ConstraintError(f"it is no Lark with a 'start:' rule, nor GBNF: {problem}") from error
    if option := _UNENFORCED_OPTION.search(lark):
        raise ConstraintError(f"a rule's option '{option[1]}' is not supported")
    if token := next(filter(None, _SPECIAL_TOKEN.findall(lark)), None):
        raise ConstraintError(f"it has the special token {token[:50]}, which no reply's text holds")
    return lark


def _regex_problem(regex: str, problem: str) -> str | None:
    if marked := re.search(r"\n {4}( *)\^+\nerror: (.*)", problem):
        # The mark is under the regex as it was escaped for Lark.
        ends = range(len(regex))
        at = bisect_left(ends, len(marked[1]), key=lambda end: len(regex_to_lark(regex[:end])))
        return f"{marked[2]}, at position {at}"
    inner = (m for m in _PIECE.finditer(regex) if m[0] in _ASSERTIONS and 0 < m.end() < len(regex))
    found = next((m for m in inner if m.start() or m[0] != "^"), None) or re.search(
        r"\\[bB]$", regex
    )
    if found and "lookarounds" in problem:
        return f"the assertion {found[0]} is not supported, at position {found.start()}"
    return None
