"""How each family writes its calls:  opener start (head arguments tail) [between ...] end."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from constraints.literals import literal

FormatName = Literal["hermes", "qwen-xml", "llama3", "mistral", "generic"]
Call = tuple[str, Mapping[str, Any]]

PARAMETER, PARAMETER_END, FUNCTION_END = "<parameter=", "\n</parameter>", "</function>"
PYTHON_CONSTANTS = {"True": True, "False": False, "None": None}
"""As the templates that tag arguments write them."""


@dataclass(frozen=True)
class CallFormat:
    opener: str
    """What ends the free text. If empty, a reply is calls only if it starts with a head."""
    start: str
    head: str
    """NAME stands for the function's."""
    tail: str
    between: str | None
    """None where a reply can have only one call."""
    end: str
    loose_head: str = ""
    """A regex for all the ways in which the model writes `head`. Its arguments may be indented."""
    optional_lead: str = ""
    optional_tail: str = ""
    """A regex for what the model may add before `tail`. It is not passed on."""
    tagged_arguments: bool = False
    """Each argument stands in tags of its own, and a string has no quotes."""
    markers: tuple[str, ...] = ()
    """Others that free text must not have."""
    id_length: int | None = None
    """What the template demands of a call's id."""

    def head_of(self, name: str) -> str:
        return self.head.replace("NAME", name)

    def head_pattern(self, name_pattern: str) -> str:
        return (self.loose_head or literal(self.head)).replace("NAME", name_pattern)

    def write(self, calls: Sequence[Call]) -> str:
        written = (
            self.head_of(name) + self._arguments(values) + self.tail for name, values in calls
        )
        return self.opener + self.start + (self.between or "").join(written) + self.end

    def _arguments(self, values: Mapping[str, Any]) -> str:
        if not self.tagged_arguments:
            return json.dumps(values, ensure_ascii=False)
        texts = {
            key: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            for key, value in values.items()
        }
        tagged = (f"{PARAMETER}{key}>\n{text}{PARAMETER_END}\n" for key, text in texts.items())
        return "".join(tagged) + FUNCTION_END


_GAP = r"[ \t\n]{0,33}"
_JSON_HEAD = '{"name": "NAME", "arguments": '
_TAGGED: dict[str, Any] = {
    "opener": "<tool_call>",
    "start": "\n",
    "between": "\n</tool_call>\n<tool_call>\n",
    "end": "\n</tool_call>",
    "markers": ("</tool_call>",),
}
FORMATS: Mapping[str, CallFormat] = {
    "hermes": CallFormat(**_TAGGED, head=_JSON_HEAD, tail="}"),
    "qwen-xml": CallFormat(**_TAGGED, head="<function=NAME>\n", tail="", tagged_arguments=True),
    "llama3": CallFormat(
        opener="",
        start="",
        head='{"name": "NAME", "parameters": ',
        tail="}",
        between=None,
        end="",
        loose_head=_GAP.join(
            [
                r"\{",
                '("type"',
                ":",
                '"function"',
                ",",
                ')?"name"',
                ":",
                '"NAME"',
                ",",
                '"parameters"',
                ":",
            ]
        ),
        optional_tail=r"[ \n]",
        optional_lead="<|python_tag|>",
    ),
    "mistral": CallFormat(
        opener="[TOOL_CALLS]",
        start=" [",
        head=_JSON_HEAD,
        tail="}",
        between=", ",
        end="]",
        optional_tail=r', "id": "[a-zA-Z0-9]{9}"',
        id_length=9,
    ),
    # SmolLM2's.
    "generic": CallFormat(
        opener="<tool_call>",
        start="[\n",
        head=_JSON_HEAD,
        tail="}",
        between=",\n",
        end="\n]</tool_call>",
        markers=("</tool_call>",),
    ),
}
GENERIC = FORMATS["generic"]
