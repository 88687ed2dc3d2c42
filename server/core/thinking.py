"""The switches for thinking. Clients mix every API's, so every dialect takes them all."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator

from engines.prompts.conversation import EFFORTS, Effort, Thinking
from server.core.validation import Count, Flag, Integer, WireModel, contradiction

Budget = Annotated[Integer, Field(ge=-1)]
"""-1 sets none."""
_BUDGETS = (
    "thinking_token_budget",
    "thinking_budget_tokens",
    "thinking_budget",
    "reasoning_budget",
)


def _from_a_flag(given: Any) -> Any:
    return {"type": "enabled" if given else "disabled"} if isinstance(given, bool) else given


class Reasoning(WireModel):
    effort: Effort | None = None
    enabled: bool | None = None
    max_tokens: Budget = -1


class ThinkingOptions(WireModel):
    type: Literal["enabled", "adaptive", "between_tools", "disabled"]
    budget_tokens: Count | None = None
    display: str = "summarized"

    def unknown_fields(self, prefix: str = "") -> Iterator[str]:
        yield from super().unknown_fields(prefix)
        if self.type == "between_tools":  # It is taken as adaptive.
            yield f"{prefix}type"


class ThinkingFields(WireModel):
    reasoning_effort: Effort | None = None
    reasoning: Reasoning = Reasoning()
    thinking: Annotated[
        ThinkingOptions | None, BeforeValidator(_from_a_flag, ThinkingOptions | bool)
    ] = None
    think: Any = None
    enable_thinking: Flag | None = None
    thinking_token_budget: Budget = -1
    thinking_budget_tokens: Budget = -1
    thinking_budget: Budget = -1
    reasoning_budget: Budget = -1
    chat_template_kwargs: dict[str, Any] = {}

    @field_validator("think", mode="before", json_schema_input_type=bool | Effort)
    @classmethod
    def _a_switch_or_a_level(cls, given: Any) -> Any:
        if isinstance(given, str) and given.lower() in ("true", "false"):
            return given.lower() == "true"
        if not (isinstance(given, bool) or given in EFFORTS):
            raise ValueError("it must be true, false, or a level such as 'low' or 'high'")
        return given

    @property
    def hides_thoughts(self) -> bool:
        """Only a dialect with signatures can."""
        return False

    def unknown_fields(self, prefix: str = "") -> Iterator[str]:
        yield from super().unknown_fields(prefix)
        if self.thinking and self.thinking.display != "summarized" and not self.hides_thoughts:
            yield "thinking.display"

    @property
    def template_switches(self) -> list[Any]:
        kwargs = self.chat_template_kwargs
        return [kwargs[name] for name in ("enable_thinking", "thinking") if name in kwargs]

    @property
    def levels(self) -> dict[str, Any]:
        return {
            "reasoning_effort": self.reasoning_effort,
            "reasoning.effort": self.reasoning.effort,
            "think": self.think if isinstance(self.think, str) else None,
        }

    def stated_thinking(self) -> Thinking | None:
        think, options, levels = self.think, self.thinking, self.levels
        budgets = {
            "thinking.budget_tokens": options and options.budget_tokens,
            "reasoning.max_tokens": self.reasoning.max_tokens,
            **{name: getattr(self, name) for name in _BUDGETS},
        }
        budgets = {name: tokens for name, tokens in budgets.items() if tokens not in (None, -1)}
        switches = {
            **{name: level != "none" for name, level in levels.items() if level},
            **({"think": think} if isinstance(think, bool) else {}),
            "thinking": options and options.type != "disabled",
            "reasoning.enabled": self.reasoning.enabled,
            "enable_thinking": self.enable_thinking,
        }
        field, is_on = agreed(switches)
        (_, effort), (bound, budget) = agreed(levels), agreed(budgets)
        if field:
            return Thinking(field, effort, budget) if is_on else Thinking(field, "none")
        # A budget only bounds thinking, so it gives way to a template's switch.
        if bound and budget and False not in self.template_switches:
            return Thinking(bound, budget=budget)
        return Thinking(bound, "none") if bound and not budget else None


def agreed(spellings: dict[str, Any]) -> tuple[str | None, Any]:
    stated = [(name, value) for name, value in spellings.items() if value is not None]
    for name, value in stated:
        if value != stated[0][1]:
            raise contradiction(name, stated[0][0])
    return stated[0] if stated else (None, None)
