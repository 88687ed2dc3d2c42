"""The wire types of tools, the choice among them, and earlier calls."""

from typing import Annotated, Any, Literal

from pydantic import Field, field_validator, model_validator
from pydantic_core import from_json

from server.http.wire import Json, Many, WireModel, unsupported


class OfFunction(WireModel):
    type: str = "function"

    @field_validator("type")
    @classmethod
    def _only_functions(cls, kind: str) -> str:
        if kind != "function":
            raise unsupported(f"A tool of type {kind[:100]!r}", "Use tools of type 'function'.")
        return kind


class Function(WireModel):
    harmless = frozenset({"strict"})  # Arguments always keep to their schema.

    name: Annotated[str, Field(pattern=r"^[A-Za-z0-9_.:/-]{1,128}$")]
    description: str | None = None
    parameters: dict[str, Any] | None = None


class Tool(OfFunction):
    harmless = frozenset({"cache_control"})

    function: Function


class ToolChoice(WireModel):
    """Each of OpenAI's spellings is brought to that of `allowed_tools`."""

    mode: Literal["none", "auto", "required", "one"]
    tools: Many[Tool] | None = None

    @classmethod
    def __get_pydantic_json_schema__(cls, *_: Any) -> Json:
        named = {"type": "object", "required": ["function"]}
        allowed = {"type": "object", "required": ["type", "allowed_tools"]}
        return {"anyOf": [{"enum": ["none", "auto", "required"]}, named, allowed]}

    @model_validator(mode="before")
    @classmethod
    def _from_any_spelling(cls, choice: Any) -> Any:
        match choice:
            case "none" | "auto" | "required":
                return {"mode": choice}
            case {"type": "allowed_tools", "allowed_tools": {"mode": "auto" | "required"}}:
                return choice["allowed_tools"]
            case {"function": {"name": str()}}:
                return {"mode": "one", "tools": [choice]}
        raise ValueError(
            """it must be 'none', 'auto', 'required' or {"type": "function", "function": """
            """{"name": ...}}"""
        )


class CalledFunction(WireModel):
    harmless = frozenset({"parsed_arguments"})  # The SDK's own, on a replayed reply.

    name: str
    arguments: dict[str, Any] = {}

    @field_validator("arguments", mode="before", json_schema_input_type=str | dict[str, Any])
    @classmethod
    def as_object(cls, arguments: Any) -> Any:
        if not isinstance(arguments, str):
            return arguments
        try:
            return from_json(arguments.strip() or "{}", allow_inf_nan=False)
        except ValueError as error:
            raise ValueError(f"it must hold a JSON object ({error})") from error


class ToolCall(OfFunction):
    harmless = frozenset({"index"})

    id: str | None = None
    function: CalledFunction
