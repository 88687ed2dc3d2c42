from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tokenizers_ext.chat.images import ImageMarks

Message = Mapping[str, Any]
"""As templates know one: `role`, `content` as a string, and perhaps `name` or `tool_calls`."""

INSTRUCTION_ROLES = ("system", "developer")


@dataclass(frozen=True)
class Conversation:
    messages: Sequence[Message]
    tools: Sequence[Mapping[str, Any]] = ()
    chat_template: str | None = None
    """The name of one of the model's templates."""
    chat_template_kwargs: Mapping[str, Any] = field(default_factory=dict)
    add_generation_prompt: bool = True
    continue_final_message: bool = False
    add_special_tokens: bool = False
    write_calls: Callable[[Sequence[Message]], str] | None = None
    """For a template that wants them in the content. Its control tokens count as the template's."""
    images: ImageMarks | None = None
