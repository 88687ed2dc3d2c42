"""Codex CLI, on OpenAI's Responses API."""

import json
from collections.abc import Mapping
from pathlib import Path

from server.launch.agent import PATIENCE_SECONDS, Agent, Invocation, Target

_KEY_VARIABLE = "CODEX_TOKENMILL_KEY"


def _invocation(target: Target, inherited: Mapping[str, str], _: Path) -> Invocation:
    provider = {
        "name": "Tokenmill",
        "base_url": f"{target.url}/v1",
        "env_key": _KEY_VARIABLE,
        "wire_api": "responses",
        "stream_idle_timeout_ms": PATIENCE_SECONDS * 1000,
    }
    settings = {
        "model_provider": "tokenmill",
        **{f"model_providers.tokenmill.{name}": value for name, value in provider.items()},
        "model": target.model,
        "review_model": target.model,
        "model_context_window": target.context,
        "model_auto_compact_token_limit": target.context - target.output,
        "web_search": "disabled",  # Only OpenAI's servers run that tool.
    }
    flags = [f"--config={name}={_as_toml(value)}" for name, value in settings.items()]
    return Invocation(flags, {**inherited, _KEY_VARIABLE: target.key})


def _as_toml(value: object) -> str:
    """As in JSON, but TOML takes no surrogate pair and no bare DEL."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")


# Its prompt has 11,500 tokens.
AGENT = Agent("Codex", "npm install -g @openai/codex", 20_000, _invocation)
