"""A request in no API's terms. A `field` says where the request had a part, for its errors."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from itertools import takewhile
from typing import Any, Literal, get_args

from constraints.specs import Output
from engines.errors import invalid_value
from engines.prompts.tools import ToolSet

Json = dict[str, Any]
Role = Literal["system", "developer", "user", "assistant", "tool"]
Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
EFFORTS: tuple[Effort, ...] = get_args(Effort)
ANY_OBJECT = Output("json", {"type": "object"})


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: Json
    id: str | None = None


@dataclass(frozen=True)
class Attachment:
    field: str
    source: str | None
    """As it was sent: base64, a data URL or an address. None where it has none of these."""
    type: str | None = None
    """Of its part, in a dialect that has parts."""
    _: KW_ONLY
    file_id: str | None = None
    """Of a stored file, in place of a source."""
    is_quoted: bool = False
    """Whether a result or a document holds it, inside a message of another kind."""

    @property
    def type_field(self) -> str:
        """The field that says what it is."""
        return f"{self.field}.type" if self.type else re.sub(r"\[\d+]$", "", self.field)

    @property
    def name(self) -> str:
        """Among the ignored fields."""
        return re.sub(
            r"\[\d+]", "[]", f"{self.field}.{self.type}" if self.type else self.type_field
        )


@dataclass(frozen=True)
class Image(Attachment):
    is_low: bool = False
    """Whether little detail is asked for."""

    def __str__(self) -> str:
        return omitted("image")


@dataclass(frozen=True)
class Document(Attachment):
    """A PDF or a text file. It becomes texts and images before a prompt is made."""

    filename: str | None = None

    def __str__(self) -> str:
        return omitted("file")


@dataclass(frozen=True)
class FoundTool:
    """In the result of a search for tools."""

    name: str
    source: Json | None = None
    """Where the result defines it, as its dialect spells that."""

    def __str__(self) -> str:
        return f"Found the tool {self.name}"


Part = str | Image | Document | FoundTool


def as_words(parts: Iterable[Part]) -> str:
    """What a model reads that cannot see."""
    return "\n".join(map(str, parts))


def quoted(parts: Iterable[Part]) -> list[Part]:
    return [replace(p, is_quoted=True) if isinstance(p, Attachment) else p for p in parts]


@dataclass(frozen=True)
class Message:
    field: str
    """Empty for one that the request did not have."""
    role: Role
    content: str | Sequence[Part] = ""
    thoughts: str = ""
    calls: Sequence[ToolCall] = ()
    call_id: str | None = None
    """Of the call that a result answers."""
    name: str | None = None
    continues_loop: bool = False
    """Whether it follows a result and only adds to it, so that the tool loop goes on."""

    @property
    def parts(self) -> Sequence[Part]:
        return [self.content] if isinstance(self.content, str) else self.content

    @property
    def text(self) -> str:
        return self.content if isinstance(self.content, str) else as_words(self.content)

    @property
    def images(self) -> list[Image]:
        return [part for part in self.parts if isinstance(part, Image)]

    @property
    def is_instruction(self) -> bool:
        return self.role in ("system", "developer")

    @property
    def is_question(self) -> bool:
        return self.role == "user" and not self.continues_loop

    @property
    def is_reminder(self) -> bool:
        """Claude Code speaks for itself in these tags, in the user's role."""
        *blocks, rest = self.text.split("</system-reminder>")
        are_tagged = all(block.lstrip().startswith("<system-reminder>") for block in blocks)
        return self.role == "user" and bool(blocks) and are_tagged and not rest.strip()

    @property
    def ends_step(self) -> bool:
        return self.role == "tool" or self.continues_loop

    def followed_by(self, text: str) -> "Message":
        """As a paragraph of its own."""
        if not self.images:
            return replace(self, content="\n\n".join(filter(None, [self.text, text])))
        gap = "\n\n" if isinstance(self.parts[-1], Image) else "\n"
        return replace(self, content=[*self.parts, gap + text])

    @property
    def is_prefill(self) -> bool:
        """Whether, as the last one, it can be the beginning of the reply."""
        return self.role == "assistant" and not self.calls


def instructed(messages: Sequence[Message], text: str, field: str) -> list[Message]:
    """With a text at the end of the system message, which is made if there is none."""
    first, *rest = messages
    if first.is_instruction:
        return [first.followed_by(text), *rest]
    return [Message(field, "system", text), *messages]


def omitted(kind: str) -> str:
    """What stands in a history for something that the model cannot see."""
    return f"[{kind} omitted]"


@dataclass(frozen=True)
class ReplyFormat:
    """What the reply's content must be."""

    field: str
    output: Output
    description: str | None = None
    description_field: str = ""
    in_prompt: bool | Literal["auto"] | None = None
    """Whether the model is shown a schema. None leaves it to the config."""


@dataclass(frozen=True)
class Thinking:
    field: str
    effort: Effort | None = None
    """None thinks at the model's own level."""
    budget: int | None = None
    """In tokens, in place of the effort's."""

    @property
    def is_on(self) -> bool:
        return self.effort != "none"


@dataclass(frozen=True)
class TemplateOptions:
    name: str | None = None
    """One of the model's templates."""
    variables: Mapping[str, Any] = field(default_factory=dict)
    opens_reply: bool = True
    adds_special_tokens: bool = False


@dataclass(frozen=True)
class Truncation:
    """The oldest turns may be dropped."""

    context: int | None = None
    """Where the caller wants less than the model's."""
    max_tokens: int | None = None
    """Of the reply, for which room is left."""
    prompt_tokens: int | None = None
    """The most that the caller allows."""


@dataclass(frozen=True)
class Wording:
    """How a dialect speaks of what has no one place in its request."""

    fields: Mapping[str, str] = field(default_factory=dict)
    """By the names that chat templates have for them, such as `messages[].reasoning_content`."""
    too_long: str = "Shorten it."

    def of(self, name: str) -> str:
        return self.fields.get(name, name)


@dataclass(frozen=True, eq=False)
class Conversation:
    messages: Sequence[Message]
    tools: ToolSet = field(default_factory=ToolSet)
    format: ReplyFormat | None = None
    thinking: Thinking | None = None
    """None leaves it to the model."""
    continued_by: str | None = None
    """The field that makes the reply go on from the last message."""
    template_options: TemplateOptions = TemplateOptions()
    truncation: Truncation | None = None
    wording: Wording = Wording()
    losses: Sequence[str] = ()
    """The fields that the steps so far had to leave out."""
    has_files: bool = False
    """Whether some of its texts came from files."""

    def losing(self, field: str | None) -> "Conversation":
        return replace(self, losses=[*self.losses, field]) if field else self

    @property
    def found_tools(self) -> Iterator[tuple[Message, str]]:
        return ((m, p.name) for m in self.messages for p in m.parts if isinstance(p, FoundTool))

    @property
    def loop_start(self) -> int:
        """Where the running tool loop begins, which is after the last question."""
        return max((n + 1 for n, m in enumerate(self.messages) if m.is_question), default=0)

    @property
    def images(self) -> list[Image]:
        return [image for message in self.messages for image in message.images]

    @property
    def demanded(self) -> list[Attachment]:
        """Those of the question. An answer that ignored one would mislead."""
        at = question_at([m.role for m in self.messages], may_prefill=bool(self.continued_by))
        parts = () if at is None else self.messages[at].parts
        return [part for part in parts if isinstance(part, Attachment) and not part.is_quoted]


def question_at(roles: Sequence[str | None], *, may_prefill: bool = False) -> int | None:
    """The user's message that is a demand. After a tool's result, agents speak for the tool."""
    spoken = [(at, role) for at, role in enumerate(roles) if role in ("user", "assistant", "tool")]
    if may_prefill and spoken and spoken[-1][1] == "assistant":
        spoken.pop()
    unanswered = list(takewhile(lambda each: each[1] != "assistant", reversed(spoken)))
    is_asked = unanswered and all(role == "user" for _, role in unanswered)
    return unanswered[0][0] if is_asked else None


def with_prefill(messages: Sequence[Message]) -> tuple[Sequence[Message], str | None]:
    """For a dialect in which an assistant's last message begins the reply. Gives `continued_by`."""
    if not messages[-1].is_prefill:
        return messages, None
    if messages[-1].text:
        return messages, messages[-1].field
    if messages[-1].thoughts:
        problem = "a reply cannot go on from thoughts alone. Add its first words, or leave it out."
        raise invalid_value(messages[-1].field, problem)
    return messages[:-1] or messages, None  # Templates trim an empty message's header.
