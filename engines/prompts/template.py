"""One chat template, and what trials with probes show that it can do."""

import json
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

_EFFORT_VARIABLES = ("reasoning_effort", "reasoning_strength")
# What a system message says to switch thinking off, and on.
_SWITCH_PHRASES = (("/no_think", "/think"), ("{'reasoning': False}", "{'reasoning': True}"))

_ThoughtsPlace = Literal["usual", "field", "part"]
_THOUGHTS_PLACES: Mapping[_ThoughtsPlace, str] = {
    "usual": "reasoning_content",
    "field": "thinking",
    "part": "thinking",
}
_NO_THOUGHTS = {"reasoning_content": ""}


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
        turns = [_as_json(message, self._needs_parts, place) for message in messages]
        for turn, later in zip(turns, messages[1:], strict=False):
            if later.calls and turn["role"] == "assistant" and self.reads("end_turn"):
                turn["end_turn"] = False
        return self._run(
            turns,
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
        """Where nothing closes a turn, the model ends its own by opening the user's."""
        trials = ([_QUESTION, _REPLY], [_QUESTION, _REPLY, _QUESTION])
        texts = (self.trial(messages).partition(_REPLY.text)[2] for messages in trials)
        return next(filter(str.strip, texts), "")

    def texts_after_each_turn(self) -> list[str]:
        messages = _probes("system", "user", "assistant", "user")[not self.has_system_role :]
        return PROBES.split(self.trial(messages))[2::2]

    @cached_property
    def call_format(self) -> CallFormat | None:
        """The one in which it writes a call, if it also shows the tools and the result."""
        text = self.trial([_QUESTION, replace(_LOOP[1], content=""), _LOOP[2]], [_TOOL])
        return _format_in(text) if _NAME in text else None

    @cached_property
    def partial_format(self) -> CallFormat | None:
        """That of one which shows results, but no tools, or only calls whose arguments are text.

        DeepSeek's are so, and some of them garble any call but a conversation's first.
        """
        if self.call_format:
            return None
        question, call, result = (_as_json(message, self._needs_parts) for message in _LOOP)
        function = call["tool_calls"][0]["function"]
        for arguments in (_CALL.arguments, json.dumps(_CALL.arguments)):
            function["arguments"] = arguments
            with suppress(ChatTemplateError):
                if format := _format_in(self._run([question, call | {"content": None}, result])):
                    return format
        return None

    def needs_offer(self, format: CallFormat) -> bool:
        """Whether it takes calls and results, but the tools must be put in words."""
        return format == self.partial_format and not self._shows_tools

    @cached_property
    def _shows_tools(self) -> bool:
        return _NAME in self.trial([_QUESTION], [_TOOL])

    def takes_tools(self, format: CallFormat) -> bool:
        """LFM2's show tools and results, but leave calls to whoever wrote the message."""
        shows_calls = self.reads("tool_calls") or format == FORMATS["lfm2"]
        is_whole = self.reads("tools") and shows_calls
        return format != GENERIC and (is_whole or format == self.partial_format)

    @cached_property
    def thinking_switches(self) -> set[str]:
        """`thinking` is also a message's field, and a common word."""
        own = set[str]()
        with suppress(jinja2.TemplateError):
            if self.reads("thinking") and not self.reads("enable_thinking"):
                own = find_undeclared_variables(SANDBOX.parse(self.source)) & {"thinking"}
        return own | (self._words & {"enable_thinking"})

    @cached_property
    def switch_phrases(self) -> tuple[str, str] | None:
        """Off and on, for one that takes its switch from the system message, not a variable."""

        def opening(said: str, /, **variables: bool) -> str:
            messages = [Message("", "system", said), _QUESTION]
            with suppress(ChatTemplateError):
                return self.render(messages, (), variables).partition(_QUESTION.text)[2]
            return ""

        for off, on in (pair for pair in _SWITCH_PHRASES if pair[0] in self.source):
            ways = {
                opening("", **dict.fromkeys(self.thinking_switches, is_on))
                for is_on in (False, True)
            }
            if len(ways) == 1 and opening(off) != opening(on):
                return off, on
        return None

    @property
    def effort_variable(self) -> str | None:
        return next(filter(self.reads, _EFFORT_VARIABLES), None)

    @cached_property
    def efforts(self) -> list[Effort]:
        """The levels that it takes. One that prints any word was trained on the usual three."""
        if not (name := self.effort_variable):
            return []
        prints = PROBE in self.trial([replace(_QUESTION, content="a")], (), **{name: PROBE})
        known = {"low", "medium", "high", *(() if prints else self._strings)}
        levels = (level for level in EFFORTS if level in known)
        return [level for level in levels if self.trial([_QUESTION], (), **{name: level})]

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
    def sets_preambles_apart(self) -> bool:
        """Muse Glimmer's drops the text beside a call, but lets a turn go on after a message."""
        return self.reads("end_turn") and _REPLY.text not in self.trial(_LOOP, [_TOOL])

    @cached_property
    def leaves_space_to_reply(self) -> bool:
        """DeepSeek-V2's prompts end in `Assistant:`, and it adds the space to earlier replies."""
        with suppress(ChatTemplateError):
            opened = self.render([_QUESTION])
            return self.trial([_QUESTION, _REPLY]).startswith(f"{opened} {_REPLY.text}")
        return False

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
        """Mistral's list the tools only before a question."""
        shown = self.trial(_probes("system"), [_TOOL])
        return self._takes("system") and (_NAME in shown if self._shows_tools else bool(shown))

    @cached_property
    def takes_later_system(self) -> bool:
        """Not if it moves one to the start, or lists the tools again in each."""
        messages = _probes("system", "system", "user", "assistant", "system", "user")
        order = PROBES.findall(self.trial(messages))
        lists = [self.trial(some, [_TOOL]).count(_NAME) for some in (messages, messages[1:3])]
        is_in_place = order == sorted(order) and lists[0] <= lists[1]
        return is_in_place and self._takes(*(message.role for message in messages))

    @cached_property
    def has_developer_role(self) -> bool:
        """DeepSeek-V3.2's names the role, but drops its messages."""
        return "developer" in self._strings and self._shows_all("developer", "user")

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

    @cached_property
    def _needs_thoughts(self) -> bool:
        """K2 Horizon's refuses a reply that lacks the field, and most clients send none."""
        question, reply, _ = (_as_json(m, False) for m in _probes("user", "assistant", "user"))
        for added in ({}, _NO_THOUGHTS):
            with suppress(ChatTemplateError):
                self._run_as_given([question, reply | added, question], tools=[])
                return bool(added)
        return False

    def _run(self, messages: list[Json], /, **variables: Any) -> str:
        if self._needs_thoughts:
            messages = [_NO_THOUGHTS | m if m["role"] == "assistant" else m for m in messages]
        return self._run_as_given(messages, **variables)

    def _run_as_given(self, messages: list[Json], /, **variables: Any) -> str:
        unset = {"tools": None, "documents": None, "add_generation_prompt": False}
        try:
            return self.compiled.render({**unset, **self._tokens, **variables}, messages=messages)
        except Exception as error:  # A template is a program: it may raise anything.
            complaint = str(error)[:_COMPLAINT_CHARACTERS]
            problem = f"The model's chat template refused the messages: {complaint}"
            raise ChatTemplateError(problem) from error


def _format_in(text: str) -> CallFormat | None:
    """Of a trial with a call and its result."""
    for format in FORMATS.values() if _RESULT.text in text else ():
        begun = replace(
            format, opener="" if format.is_a_message else format.opener, tail="", end=""
        )
        if "".join(begun.write([(_CALL.name, _CALL.arguments)]).split()) in "".join(text.split()):
            return format
    return None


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
