"""One chat template, and what trials with probes show that it can do."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import product
from typing import Any, Literal

import jinja2
from jinja2.meta import find_undeclared_variables

from constraints.tools.formats import FORMATS, GENERIC, CallFormat
from engines.errors import RequestError
from engines.prompts.conversation import EFFORTS, Effort, Image, Json, Message, Role, ToolCall
from engines.prompts.sandbox import SANDBOX, Verbatim
from engines.prompts.tools import definition

PROBE = "tokenmillprobe"
PROBES = re.compile(rf"{PROBE}(\d+)x")
_NAME = f"{PROBE}name"
_COMPLAINT_CHARACTERS = 500
_RESERVED = {
    *("messages", "conversations", "tools", "documents", "chat_template", "self"),
    *("add_generation_prompt", "continue_final_message", "return_assistant_tokens_mask"),
}

_ThoughtsPlace = Literal["usual", "field", "part"]
_THOUGHTS_PLACES: Mapping[_ThoughtsPlace, str] = {
    "usual": "reasoning_content",
    "field": "thinking",
    "part": "thinking",
}


class ChatTemplateError(RequestError):
    def __init__(self, message: str, field: str | None = "messages") -> None:
        super().__init__("chat_template_error", message, field)


def _probes(*roles: Role) -> list[Message]:
    return [Message("", role, f"{PROBE}{index}x") for index, role in enumerate(roles)]


_CALL = ToolCall("trial_function", {"trial_key": "trial value"}, "a" * 9)
_TOOL = definition(
    _CALL.name, _NAME, {"type": "object", "properties": {"trial_key": {"type": "string"}}}
)
_QUESTION, _REPLY, _RESULT = _probes("user", "assistant", "tool")
_LOOP = [
    _QUESTION,
    replace(_REPLY, calls=[_CALL]),
    replace(_RESULT, call_id=_CALL.id, name=_CALL.name),
]


class Template:
    def __init__(self, source: str, tokens: Mapping[str, str]) -> None:
        self.source = source
        self._tokens = tokens
        self._words = frozenset(re.findall(r"\w+", source))
        self._strings = frozenset(re.findall(r"""["'](\w+)(?=["'])""", source))
        self._roles_with_images: dict[tuple[str, str], bool] = {}

    @cached_property
    def compiled(self) -> jinja2.Template:
        return SANDBOX.from_string(self.source)

    def render(
        self,
        messages: Sequence[Message],
        tools: Sequence[Json] = (),
        variables: Mapping[str, Any] | None = None,
        *,
        opens_reply: bool = True,
    ) -> str:
        if taken := (variables or {}).keys() & {*_RESERVED, *self._tokens}:
            problem = f"'chat_template_kwargs' cannot set '{min(taken)}'. Remove it."
            raise ChatTemplateError(problem, "chat_template_kwargs")
        place = self.thoughts_place if any(message.thoughts for message in messages) else None
        return self._run(
            [_as_json(message, self._needs_parts, place) for message in messages],
            tools=list(tools) if tools or self._needs_tools else None,
            add_generation_prompt=opens_reply,
            **variables or {},
        )

    def trial(self, messages: Sequence[Message], tools: Sequence[Json] = (), **more: Any) -> str:
        """Empty where the template refuses."""
        with suppress(ChatTemplateError):
            return self.render(messages, tools, more, opens_reply=False)
        return ""

    def reads(self, name: str) -> bool:
        return name in self._words

    def text_after_a_reply(self) -> str:
        return self.trial([_QUESTION, _REPLY]).partition(_REPLY.text)[2]

    def texts_after_each_turn(self) -> list[str]:
        messages = _probes("system", "user", "assistant", "user")[not self.has_system_role :]
        return PROBES.split(self.trial(messages))[2::2]

    @cached_property
    def call_format(self) -> CallFormat | None:
        """The one in which it writes a call, if it also shows the tools and the result."""
        text = self.trial([_QUESTION, replace(_LOOP[1], content=""), _LOOP[2]], [_TOOL])
        for format in FORMATS.values() if _NAME in text and _RESULT.text in text else ():
            written = replace(format, tail="", end="").write([(_CALL.name, _CALL.arguments)])
            if "".join(written.split()) in "".join(text.split()):
                return format
        return None

    def takes_tools(self, format: CallFormat) -> bool:
        """LFM2's show tools and results, but leave calls to whoever wrote the message."""
        shows_calls = self.reads("tool_calls") or format == FORMATS["lfm2"]
        return format != GENERIC and self.reads("tools") and shows_calls

    @cached_property
    def thinking_switches(self) -> set[str]:
        """`thinking` is also a message's field, and a common word."""
        own = set[str]()
        with suppress(jinja2.TemplateError):
            if self.reads("thinking") and not self.reads("enable_thinking"):
                own = find_undeclared_variables(SANDBOX.parse(self.source)) & {"thinking"}
        return own | (self._words & {"enable_thinking"})

    @cached_property
    def efforts(self) -> list[Effort]:
        """The levels that it takes. One that prints any word was trained on the usual three."""
        prints = PROBE in self.trial([replace(_QUESTION, content="a")], reasoning_effort=PROBE)
        known = {"low", "medium", "high", *(() if prints else self._strings)}
        levels = (level for level in EFFORTS if level in known)
        return [level for level in levels if self.trial([_QUESTION], reasoning_effort=level)]

    @cached_property
    def thoughts_place(self) -> _ThoughtsPlace | None:
        """Some show them only beside a call, and some only in an answer."""
        trials = [[_QUESTION, replace(reply, thoughts=_NAME)] for reply in (_REPLY, _LOOP[1])]
        places = [place for place, word in _THOUGHTS_PLACES.items() if self.reads(word)]
        for place, messages in product(places, trials):
            with suppress(ChatTemplateError):
                if _NAME in self._run([_as_json(m, self._needs_parts, place) for m in messages]):
                    return place
        return None

    @cached_property
    def keeps_old_thoughts(self) -> bool:
        return _NAME in self.trial([_QUESTION, replace(_REPLY, thoughts=_NAME), _QUESTION])

    @cached_property
    def delays_preambles(self) -> bool:
        """Gemma 4's puts the text beside a call after its result, and ends the turn there."""
        return PROBES.findall(self.trial(_LOOP, [_TOOL])) == ["0", "2", "1"]

    @cached_property
    def hides_definitions(self) -> bool:
        inner = {"type": "object", "properties": {_NAME: {"type": "string"}}}
        members = {f"{PROBE}key": {"$ref": "#/$defs/inner"}}
        schema = {"type": "object", "properties": members, "$defs": {"inner": inner}}
        shown = self.trial([_QUESTION], [definition("f", "", schema)])
        return f"{PROBE}key" in shown and _NAME not in shown

    @cached_property
    def drops_lone_results(self) -> bool:
        return self.reads("tool_calls") and not self._shows_all("user", "tool")

    @cached_property
    def has_system_role(self) -> bool:
        return self._takes("system", "user")

    @cached_property
    def takes_system_when_answered(self) -> bool:
        """Mistral Nemo's shows a system message only if the user spoke last."""
        return self._takes("system", "user", "assistant")

    @cached_property
    def takes_lone_system(self) -> bool:
        return self._takes("system") and bool(self.trial(_probes("system"), [_TOOL]))

    @cached_property
    def takes_later_system(self) -> bool:
        return self._takes("system", "system", "user", "assistant", "system", "user")

    @property
    def has_developer_role(self) -> bool:
        return "developer" in self._strings

    @cached_property
    def takes_later_developer(self) -> bool:
        roles: list[Role] = ["system", "developer", "user", "assistant", "developer", "user"]
        return self.has_developer_role and self._shows_all(*roles)

    def takes_images(self, role: Role, placeholder: str) -> bool:
        """Qwen's refuses them in a system message, and Gemma 4's drops them from a result."""
        if (role, placeholder) not in self._roles_with_images:
            around = {"user": [_QUESTION], "assistant": [_QUESTION, _REPLY], "tool": _LOOP}
            messages = around.get(role) or _probes(role, "user")
            parts: list[str | Image] = [Image("", None), _NAME]
            shown = self.trial(
                [replace(m, content=parts) if m.role == role else m for m in messages]
            )
            is_whole = shown.count(placeholder) == 1 and _NAME in shown
            self._roles_with_images[role, placeholder] = is_whole
        return self._roles_with_images[role, placeholder]

    def _takes(self, *roles: Role) -> bool:
        """Nothing helps one that does not even show a question."""
        return self._shows_all(*roles) or not self._shows_all("user")

    def _shows_all(self, *roles: Role) -> bool:
        return len(set(PROBES.findall(self.trial(_probes(*roles))))) == len(roles)

    @cached_property
    def _needs_tools(self) -> bool:
        """Hermes's walks them, even if there are none."""
        question = [_as_json(_QUESTION, False)]
        for tools in (None, list[Json]()):
            with suppress(ChatTemplateError):
                self._run(question, tools=tools)
                return tools is not None
        return False

    @cached_property
    def _needs_parts(self) -> bool:
        """Templates of models that see images may take content only as a list."""
        for as_parts in (False, True):
            with suppress(ChatTemplateError):
                if PROBE in self._run([_as_json(_QUESTION, as_parts)], tools=[]):
                    return as_parts
        return False

    def _run(self, messages: list[Json], /, **variables: Any) -> str:
        unset = {"tools": None, "documents": None, "add_generation_prompt": False}
        try:
            return self.compiled.render({**unset, **self._tokens, **variables}, messages=messages)
        except Exception as error:  # A template is a program: it may raise anything.
            complaint = str(error)[:_COMPLAINT_CHARACTERS]
            problem = f"The model's chat template refused the messages: {complaint}"
            raise ChatTemplateError(problem) from error


def _as_json(message: Message, as_parts: bool, place: _ThoughtsPlace | None = None) -> Json:
    thoughts, content = message.thoughts, message.content
    if thoughts and place == "field" and message.calls:
        # Beside a call, gpt-oss's takes words or thoughts, and shows both as thoughts.
        thoughts, content = "\n\n".join(filter(None, [thoughts, message.text])), ""
    lead = [{"type": "thinking", "thinking": thoughts}] if thoughts and place == "part" else []
    parts = [
        {"type": "text", "text": part} if isinstance(part, str) else {"type": "image"}
        for part in ([content] if isinstance(content, str) else content)
    ]
    is_text = isinstance(content, Verbatim) or (isinstance(content, str) and not (as_parts or lead))
    optional = {
        "name": message.name,
        "tool_calls": [
            {"type": "function", "id": c.id, "function": {"name": c.name, "arguments": c.arguments}}
            for c in message.calls
        ],
        "tool_call_id": message.call_id,
        "reasoning_content": thoughts,
        "thinking": thoughts,
    }
    always = {"role": message.role, "content": content if is_text else lead + parts}
    unnamed = {"name": ""} if message.role == "tool" else {}
    return always | unnamed | {key: value for key, value in optional.items() if value}
