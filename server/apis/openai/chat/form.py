"""The form that a request asks of its reply: constraints, tools and a bound on thinking."""

from collections.abc import Iterator
from dataclasses import replace

from constraints.errors import ConstraintError
from constraints.form import Form
from constraints.specs import Tools
from constraints.thinking import Markers, Thinking, Thoughts
from engines.loading.model import LoadedModel
from server.apis.openai.chat.fields import PromptFields
from server.apis.openai.chat.prompt import Prompt
from server.http.errors import invalid_value

_THINKING_TOKENS = {"none": 0, "minimal": 128, "low": 512, "medium": 2048, "high": 8192}


def make_form(fields: PromptFields, prompt: Prompt, model: LoadedModel, owner: str) -> Form:
    """May take seconds."""
    if fields.continues_text and fields.output:
        problem = "a constraint covers a whole message, so remove it or the message's beginning."
        raise invalid_value("continue_final_message", problem)
    tools = _tools(fields, prompt)
    try:
        form = model.compiler.compile(fields.output, tools, owner)
    except ConstraintError as error:
        raise fields.refusal(error) from error
    if fields.continues_text:
        form = replace(form, keeps_leading_space=True)
    calls = tools.format if tools and tools.offered else None
    if not (markers := Markers.of(model.text.tokenizer, prompt.template.source, calls)):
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
    yield from fields.loosened_in(form)


def _tools(fields: PromptFields, prompt: Prompt) -> Tools | None:
    if not (fields.offered_tools and prompt.call_format):
        return None
    parallel = fields.parallel_tool_calls and fields.choice.mode != "one" and not fields.functions
    return Tools(prompt.call_format, fields.callable_tools, fields.choice.is_forced, parallel)
