"""The form that a request asks of its reply: constraints, tools and a bound on thinking."""

import sys
from collections.abc import Iterator
from dataclasses import replace

from constraints.channels import CLOSING, Channels, InChannels
from constraints.errors import ConstraintError
from constraints.form import Form
from constraints.specs import Tools
from constraints.thinking import Markers, ThinkingConstraint, Thoughts
from engines.errors import RequestError, invalid_value
from engines.loading.model import LoadedModel
from engines.prompts.conversation import Conversation, ReplyFormat
from engines.prompts.prompt import Prompt
from engines.prompts.tools import ToolSet

_THINKING_TOKENS = {"none": 0, "minimal": 128, "low": 512, "medium": 2048, "high": 8192}


def make_form(prompt: Prompt, max_tokens: int | None, model: LoadedModel, owner: str) -> Form:
    """May take seconds."""
    asked = prompt.conversation
    if asked.continued_by and asked.format:
        problem = "a constraint covers a whole message, so remove it or the message's beginning."
        raise invalid_value(asked.continued_by, problem)
    tools = _tools(asked.tools)
    try:
        form = model.compiler.compile(asked.format.output if asked.format else None, tools, owner)
    except ConstraintError as error:
        raise _refusal(error, asked.format, asked.tools) from error
    if asked.continued_by:
        form = replace(form, keeps_leading_space=True)
    return _after_thoughts(form, prompt, max_tokens, model, tools)


def text_form(wanted: ReplyFormat | None, model: LoadedModel, owner: str) -> Form:
    """May take seconds."""
    try:
        form = model.compiler.compile(wanted.output if wanted else None, owner=owner)
    except ConstraintError as error:
        raise _refusal(error, wanted, ToolSet()) from error
    return replace(form, keeps_leading_space=True)


def loosened(form: Form, wanted: ReplyFormat | None, tools: ToolSet | None = None) -> Iterator[str]:
    for tool, pointer in form.unknown:
        yield _field_of(tool, wanted, tools or ToolSet()) + pointer.replace("/", ".")


def _after_thoughts(
    form: Form,
    prompt: Prompt,
    max_tokens: int | None,
    model: LoadedModel,
    tools: Tools | None,
) -> Form:
    tokenizer, source, context = model.text.tokenizer, prompt.template.source, model.text.context
    asked, logits = prompt.conversation, (model.vocabulary.size, model.vocabulary.end_ids)

    def budget(closing: str) -> int | None:
        if (wanted := _thinking_tokens(asked)) is None:
            return None
        room = min(max_tokens or context, context - len(prompt.ids))
        return min(wanted, max(0, room * 3 // 4 - len(tokenizer.encode(closing))))

    if channels := Channels.after(prompt.ids, tokenizer, source, tools):
        in_channels = InChannels(channels, form.constraint, budget(CLOSING), *logits)
        return replace(form, constraint=in_channels, thoughts=channels)
    if not (markers := Markers.of(tokenizer, source, tools)):
        return form
    thoughts = Thoughts.after(prompt.ids, markers)
    if asked.continued_by and thoughts.stage == "may start":
        return form
    thinking = ThinkingConstraint(
        thoughts, form.constraint, budget(f"{markers.closer}\n\n"), *logits
    )
    return replace(form, constraint=thinking, thoughts=thoughts)


def _thinking_tokens(asked: Conversation) -> int | None:
    if not (thinking := asked.thinking):
        return None
    if thinking.budget is not None or not thinking.effort:
        return thinking.budget
    return _THINKING_TOKENS.get(thinking.effort, sys.maxsize)


def _tools(tools: ToolSet) -> Tools | None:
    if not (tools.offered and tools.format):
        return None
    parallel = tools.choice.parallel and tools.choice.mode != "one"
    return Tools(tools.format, tools.callable, tools.choice.is_forced, parallel)


def _field_of(tool: str | None, wanted: ReplyFormat | None, tools: ToolSet) -> str:
    """Where a tool's schema stands, or for None the reply's."""
    if tool is not None:
        return tools.offered[tool].schema_field
    return wanted.field if wanted else tools.field


def _refusal(error: ConstraintError, wanted: ReplyFormat | None, tools: ToolSet) -> RequestError:
    if error.tool is not None:
        noun = "grammar" if tools.offered[error.tool].takes_text else "schema"
    else:
        noun = wanted.output.kind if wanted and wanted.output.kind != "json" else "schema"
    whose = "" if error.tool is None else f" of the tool {error.tool!r}"
    problem = f"The {noun}{whose} cannot be enforced: {str(error)[:600]}."
    field = _field_of(error.tool, wanted, tools)
    return RequestError(f"invalid_{noun}", f"{problem} Correct or remove that part.", field)
