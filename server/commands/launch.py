"""Starts a coding agent against the running server, and changes none of the agent's files."""

import importlib
import os
import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

from engines.system.programs import hand_over
from server.client.remote import connected
from server.config.problems import ConfigError
from server.config.specs import Config
from server.launch.agent import Agent, Target
from server.launch.target import find_target
from server.terminal.display import show_load
from server.terminal.output import aside

_ADMIN_VARIABLES = ("TOKENMILL_ADMIN_KEY", "TOKENMILL_ADMIN_KEYS")


def run(
    config: Config,
    agent: str,
    model: str | None,
    url: str | None,
    words: list[str],
    environment: Mapping[str, str],
) -> None:
    kind: Agent = importlib.import_module(f"server.launch.{agent}").AGENT
    if not (program := shutil.which(agent)):
        raise ConfigError(f"There is no {agent} on the PATH. Install it with `{kind.install}`.")
    with connected(_without_admin_keys(config), url) as server:
        target = find_target(server, model)
        _check_context(kind, target)
        show_load(server, target.model)  # An agent would hide the wait, and retry a failure.
    aside(f"Starting {kind.title} on {target.model}, with a context of {target.context:,} tokens.")
    inherited = {name: value for name, value in environment.items() if name not in _ADMIN_VARIABLES}
    inherited |= _past_proxies(inherited, target.url)
    with tempfile.TemporaryDirectory(prefix="tokenmill-", ignore_cleanup_errors=True) as folder:
        own = kind.invocation(target, inherited, Path(folder))
        status = hand_over([program, *own.flags, *words], own.environment, Path(folder))
    os._exit(status)


def _without_admin_keys(config: Config) -> Config:
    """An agent runs what a model writes, so it gets no more rights than it needs."""
    return replace(config, settings=config.settings.model_copy(update={"admin_keys": []}))


def _check_context(kind: Agent, target: Target) -> None:
    if target.context < kind.least_context:
        raise ConfigError(
            f"{target.model} has a context of {target.context:,} tokens, and {kind.title} needs "
            f"{kind.least_context:,} for its prompt and some work. Give --model one with a longer "
            "context, or raise the server's `context` if the model allows more."
        )


def _past_proxies(environment: Mapping[str, str], url: str) -> dict[str, str]:
    """We reached the server directly. A proxy would see the conversation and the key."""
    names = ("no_proxy", "NO_PROXY")
    listed = [host.strip() for name in names for host in environment.get(name, "").split(",")]
    hosts = dict.fromkeys(filter(None, [*listed, urlsplit(url).hostname]))
    return dict.fromkeys(names, "*" if "*" in hosts else ",".join(hosts))
