"""Claude Code, on Anthropic's API."""

import re
from collections.abc import Mapping
from pathlib import Path

from server.launch.agent import PATIENCE_SECONDS, Agent, Invocation, Target, json_file

_CLOUDS = (
    "BEDROCK",
    "VERTEX",
    "FOUNDRY",
    "MANTLE",
    "GATEWAY",
    "ANTHROPIC_AWS",
    "ANTHROPIC_GOOGLE_CLOUD",
)
_OTHER_ACCOUNTS = re.compile("ANTHROPIC_|CLAUDE_CODE_OAUTH_")
_MODELS = (
    "ANTHROPIC_MODEL",
    "ANTHROPIC_SMALL_FAST_MODEL",
    "CLAUDE_CODE_SUBAGENT_MODEL",
    *(f"ANTHROPIC_DEFAULT_{tier}_MODEL" for tier in ("HAIKU", "SONNET", "OPUS", "FABLE")),
)
_TIMEOUTS = ("API", "CLAUDE_STREAM_FIRST_BYTE", "CLAUDE_STREAM_IDLE")


def _invocation(target: Target, inherited: Mapping[str, str], folder: Path) -> Invocation:
    variables = {
        "ANTHROPIC_BASE_URL": target.url,
        "ANTHROPIC_AUTH_TOKEN": target.key,
        **dict.fromkeys(_MODELS, target.model),
        **{f"CLAUDE_CODE_USE_{cloud}": "" for cloud in _CLOUDS},
        **{f"{kind}_TIMEOUT_MS": str(PATIENCE_SECONDS * 1000) for kind in _TIMEOUTS},
        **{name: inherited[name] for name in ("NO_PROXY", "no_proxy")},
        "CLAUDE_CODE_MAX_CONTEXT_TOKENS": str(target.context),
        "CLAUDE_CODE_MAX_OUTPUT_TOKENS": str(target.output),
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        # Else it "upgrades" the model in the user's settings.json, to suit ours.
        "CLAUDE_CODE_DISABLE_1M_CONTEXT": "1",
        "CLAUDE_CODE_DISABLE_LEGACY_MODEL_REMAP": "1",
        # That line begins the prompt and differs in each session, so none would find it cached.
        "CLAUDE_CODE_ATTRIBUTION_HEADER": "0",
    }
    # The user's settings files beat the environment, and this one beats them.
    settings = json_file(folder / "settings.json", {"env": variables, "apiKeyHelper": ""})
    kept = {name: value for name, value in inherited.items() if not _OTHER_ACCOUNTS.match(name)}
    # With this, no file chooses the provider, even if the user's own --settings replaces ours.
    pinned = {"CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST": "1"}
    return Invocation(["--settings", settings], kept | variables | pinned)


# Its prompt has 14,500 tokens, and it compacts 13,000 before the room that it keeps for a reply.
AGENT = Agent("Claude Code", "npm install -g @anthropic-ai/claude-code", 40_000, _invocation)
