"""opencode, on Anthropic's API."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from server.config.problems import ConfigError
from server.launch.agent import PATIENCE_SECONDS, Agent, Invocation, Target

_VARIABLE = "OPENCODE_CONFIG_CONTENT"  # It is merged over all of the user's files.
_BUILT_IN_AGENTS = ("build", "plan", "general", "explore", "title", "summary", "compaction")


def _invocation(target: Target, inherited: Mapping[str, str], _: Path) -> Invocation:
    name = f"tokenmill/{target.model}"
    model = {
        "limit": {"context": target.context, "output": target.output},
        "modalities": {"input": ["text", *["image"] * target.sees], "output": ["text"]},
    }
    options = {
        "baseURL": f"{target.url}/v1",
        "apiKey": target.key,
        "timeout": PATIENCE_SECONDS * 1000,
    }
    provider = {"name": "Tokenmill", "npm": "@ai-sdk/anthropic", "options": options}
    settings = {
        "provider": {"tokenmill": provider | {"models": {target.model: model}}},
        "enabled_providers": ["tokenmill"],
        "disabled_providers": [],
        "model": name,
        "small_model": name,
        "agent": {agent: {"model": name} for agent in _BUILT_IN_AGENTS},
        "share": "disabled",
    }
    content = json.dumps(_merged(_users_own(inherited), settings))
    # It would replace {env:NAME} and {file:PATH} in a name or a key, before it parses the JSON.
    for text in {target.model, target.key}:
        written = json.dumps(text)[1:-1]
        content = content.replace(written, re.sub("{(?=env:|file:)", r"\\u007b", written))
    return Invocation([], {**inherited, _VARIABLE: content})


def _users_own(inherited: Mapping[str, str]) -> Any:
    try:
        return json.loads(inherited.get(_VARIABLE) or "{}")
    except ValueError as error:
        raise ConfigError(f"{_VARIABLE} is not plain JSON. Mend it, or unset it.") from error


def _merged(theirs: Any, ours: Any) -> Any:
    if not (isinstance(theirs, dict) and isinstance(ours, dict)):
        return ours
    return theirs | {key: _merged(theirs.get(key), value) for key, value in ours.items()}


# Its prompt has 7,500 tokens.
AGENT = Agent("opencode", "npm install -g opencode-ai", 16_000, _invocation)
