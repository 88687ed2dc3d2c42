"""The form that a request asks of its reply: constraints, tools and a bound on thinking."""

from collections.abc import Iterator
from dataclasses import replace

from constraints.channels import CLOSING, Channels, InChannels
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
    return _after_thoughts(form, fields, prompt, model, tools)


def _after_thoughts(
    form: Form, fields: PromptFields, prompt: Prompt, model: LoadedModel, tools: Tools | None
) -> Form:
    tokenizer, source, effort = (
        model.text.tokenizer,
        prompt.template.source,
        fields.reasoning_effort,
    )
    logits = model.vocabulary.size, model.vocabulary.end_ids

    def budget(closing: str) -> int | None:
        room = min(fields.reply_limit or model.text.context, model.text.context - len(prompt.ids))
        room = max(0, room * 3 // 4 - len(tokenizer.encode(closing)))
        return effort and min(_THINKING_TOKENS.get(effort, room), room)

    if channels := Channels.after(prompt.ids, tokenizer, source, tools):
        in_channels = InChannels(channels, form.constraint, budget(CLOSING), *logits)
        return replace(form, constraint=in_channels, thoughts=channels)
    if not (markers := Markers.of(tokenizer, source, tools)):
        return form
    thoughts = Thoughts.after(prompt.ids, markers)
    if fields.continues_text and thoughts.stage == "may start":
        return form
    thinking = Thinking(thoughts, form.constraint, budget(f"{markers.closer}\n\n"), *logits)
    return replace(form, constraint=thinking, thoughts=thoughts)


def unused_fields(fields: PromptFields, form: Form) -> Iterator[str]:
    if fields.reasoning_effort not in (None, "none") and not form.thoughts:
        yield "reasoning_effort"
    yield from fields.loosened_in(form)


def _tools(fields: PromptFields, prompt: Prompt) -> Tools | None:
    if not (fields.offered_tools and prompt.call_format):
        return None
    parallel = fields.parallel_tool_calls and fields.choice.mode != "one" and not fields.functions
    return Tools(prompt.call_format, fields.callable_tools, fields.choice.is_forced, parallel)
