"""A conversation, in the shapes that chat templates read."""

from constraints.tools.plans import INPUT
from engines.prompts.conversation import Conversation, Json, Message, ToolCall
from engines.prompts.images import Gallery
from engines.prompts.tools import Tool
from tokenizers_ext.chat import types as chat


def for_template(asked: Conversation, gallery: Gallery | None = None) -> chat.Conversation:
    templating = asked.templating
    return chat.Conversation(
        messages=[_message(m, gallery.content(m) if gallery else m.text) for m in asked.messages],
        tools=list(map(_tool, asked.tools.offered.values())),
        chat_template=templating.name,
        chat_template_kwargs=templating.variables,
        add_generation_prompt=templating.opens_reply and not asked.continued_by,
        continue_final_message=bool(asked.continued_by),
        add_special_tokens=templating.adds_special_tokens,
        images=gallery.marks if gallery else None,
    )


def _message(message: Message, content: str) -> Json:
    others = {
        "name": message.name,
        "tool_calls": list(map(_call, message.calls)),
        "tool_call_id": message.call_id,
        "reasoning_content": message.thoughts,
    }
    return {"role": message.role, "content": content} | {k: v for k, v in others.items() if v}


def _call(call: ToolCall) -> Json:
    function = {"name": call.name, "arguments": call.arguments}
    return {"type": "function", **({"id": call.id} if call.id else {}), "function": function}


def _tool(tool: Tool) -> Json:
    description = tool.description
    if form := tool.spec.input:
        description = f"{description or ''}\nIts {INPUT} keeps to this {form.kind}:\n{form.value}"
    shown = {"name": tool.spec.name, "description": description, "parameters": tool.spec.parameters}
    return {"type": "function", "function": {k: v for k, v in shown.items() if v is not None}}
