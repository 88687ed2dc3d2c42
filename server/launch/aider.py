"""aider, on OpenAI's API. On Ollama's it would ask the user's own Ollama about the model."""

from collections.abc import Mapping
from pathlib import Path

from ruamel.yaml import YAML

from server.launch.agent import PATIENCE_SECONDS, Agent, Invocation, Target, json_file


def _invocation(target: Target, inherited: Mapping[str, str], folder: Path) -> Invocation:
    name = f"openai/{target.model}"
    # Not in variables: any .env file would replace the address, and leave it our key.
    request = {"api_base": f"{target.url}/v1", "api_key": target.key}
    request_limits = {"max_tokens": target.output, "timeout": PATIENCE_SECONDS}
    model = {
        "name": name,
        "edit_format": "diff",
        "use_repo_map": True,
        "reminder": "none",  # It follows the files, and so is read again after each edit.
        "extra_params": request | request_limits,
    }
    with (settings := folder / "settings.yml").open("w", encoding="utf-8") as file:
        # The user's entry of that name would apply over ours, and may have an address.
        YAML(typ="safe", pure=True).dump([model, {"name": "aider/extra_params"}], file)
    facts = {
        "max_input_tokens": target.context - target.output,
        "max_output_tokens": target.output,
        "supports_vision": target.sees,
        "litellm_provider": "openai",
        "mode": "chat",
    }
    flags = [
        *(f"--{role}={name}" for role in ("model", "weak-model", "editor-model")),
        f"--model-settings-file={settings}",
        f"--model-metadata-file={json_file(folder / 'metadata.json', {name: facts})}",
        "--no-show-model-warnings",  # It would miss OPENAI_API_KEY.
    ]
    variables = {"LITELLM_LOCAL_MODEL_COST_MAP": "True"}  # Else it fetches prices at each start.
    if not name.isascii():  # It reads these files in the system's encoding.
        variables["PYTHONUTF8"] = "1"
    return Invocation(flags, {**inherited, **variables})


# Its prompt has 2,000 tokens, and its map of a repository 1,000 more.
AGENT = Agent("aider", "uv tool install --python 3.12 aider-chat", 8000, _invocation)
