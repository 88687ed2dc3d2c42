"""The form that a request asks of its reply: constraints, tools and a bound on thinking."""

from collections.abc import Iterator
from dataclasses import replace

from constraints.errors import ConstraintError
from constraints.form import Form
from constraints.specs import Tools
from constraints.thinking import Markers, Thinking, Thoughts
from engines.loading.model import LoadedModel
from server.apis.openai.chat.messages import PromptFields
from server.apis.openai.chat.output import refusal
from server.apis.openai.chat.prompt import Prompt
from server.http.errors import invalid_value

_THINKING_TOKENS = {"none": 0, "minimal": 128, "low": 512, "medium": 2048, "high": 8192}


def make_form(fields: PromptFields, prompt: Prompt, model: LoadedModel) -> Form:
    """May take seconds."""
    if fields.continues_text and fields.output:
        problem = "a constraint covers a whole message, so remove it or the message's beginning."
        raise invalid_value("continue_final_message", problem)
    tools = _tools(fields, prompt)
    try:
        form = model.compiler.compile(fields.output, tools)
    except ConstraintError as error:
        raise refusal(error, fields.output, _field(fields, error.tool)) from error
    if fields.continues_text:
        form = replace(form, keeps_leading_space=True)
    if not (markers := Markers.of(model.text.tokenizer, prompt.template.source)):
        return form
    thoughts = Thoughts.after(prompt.ids, markers)
    if fields.continues_text and thoughts.stage == "may start":
        return form
    room = min(fields.reply_limit or model.text.context, model.text.context - len(prompt.ids))
    effort = fields.reasoning_effort
    room = max(0, room * 3 // 4 - len(model.text.tokenizer.encode(f"{markers.closer}\n\n")))
    budget = effort and min(_THINKING_TOKENS.get(effort, room), room)
    constraint = Thinking(
        thoughts, form.constraint, budget, model.vocabulary.size, model.vocabulary.end_ids
    )
    return replace(form, constraint=constraint, thoughts=thoughts)


def unused_fields(fields: PromptFields, form: Form) -> Iterator[str]:
    if fields.reasoning_effort not in (None, "none") and not form.thoughts:
        yield "reasoning_effort"
    for tool, pointer in form.unknown:
        yield _field(fields, tool) + pointer.replace("/", ".")


def _tools(fields: PromptFields, prompt: Prompt) -> Tools | None:
    if not (fields.tools and prompt.call_format):
        return None
    mode = fields.tool_choice.mode
    parameters = {tool.function.name: tool.function.parameters for tool in fields.callable_tools}
    parallel = fields.parallel_tool_calls and mode != "one"
    return Tools(prompt.call_format, parameters, mode in ("required", "one"), parallel)


def _field(fields: PromptFields, tool: int | None) -> str:
    if tool is not None:
        return f"tools[{fields.tools.index(fields.callable_tools[tool])}].function.parameters"
    return fields.output_field if fields.output else "tools"
