"""/props: what llama-server's apps ask before they begin. It loads no weights."""

from collections.abc import Mapping
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from engines.loading.model import default_sampling
from engines.prompts.text import ModelText
from engines.sampling_params import LLAMA_CPP_ORDER
from server.apis.llama.request import Generating
from server.apis.llama.settings import sampling_settings
from server.core.abilities import abilities_of, planned
from server.core.context import RequestContext
from server.core.validation import Json, Shape


class GenerationDefaults(Shape):
    n_ctx: int
    params: dict[str, Any]


class Props(Shape):
    default_generation_settings: GenerationDefaults
    total_slots: int
    model_alias: str
    model_path: str
    """Its name, and no path."""
    modalities: dict[str, bool]
    chat_template: str = ""
    chat_template_caps: dict[str, bool | list[str]] = {}
    bos_token: str = ""
    eos_token: str = ""
    endpoint_slots: bool
    endpoint_props: bool
    endpoint_metrics: bool
    build_info: str
    is_sleeping: bool
    max_body_size: int


async def show_props(request: RequestContext, query: Mapping[str, str]) -> Json:
    name = await request.model_name(query.get("model"))
    entry = await planned(request.registry, name)
    choice, spec = entry.choice, entry.spec
    assert choice
    params, of_text = {}, {}
    if choice.writes:
        sampling = replace(default_sampling(choice.files), **spec.sampling)
        if sampling.samplers is None:
            sampling = replace(sampling, samplers=LLAMA_CPP_ORDER)
        params = sampling_settings(sampling, Generating(), spec.max_tokens or None)
        of_text = await request.off_loop(_of_text, await request.registry.text(name))
    # One that was served by its path has that as its name.
    shown = Path(spec.name).name if isinstance(spec.source, Path) else spec.name
    return {
        "default_generation_settings": {
            "n_ctx": spec.context_within(choice.sizing.context),
            "params": params,
        },
        "total_slots": spec.max_sequences,
        "model_alias": shown,
        "model_path": shown,
        "modalities": {"vision": entry.sees, "audio": False},
        **of_text,
        "endpoint_slots": True,
        "endpoint_props": False,
        "endpoint_metrics": True,
        "build_info": f"tokenmill-{version('tokenmill')}",
        "is_sleeping": entry.state != "loaded",
        "max_body_size": request.settings.max_body_size,
    }


def _of_text(text: ModelText) -> Json:
    """What a template lacks, the prompt makes up for, so any that chats takes all of these."""
    abilities, named = abilities_of(text), text.tokenizer.named
    efforts = text.templates.select().efforts if abilities.template else []
    takes = ("system_role", "tools", "tool_calls", "parallel_tool_calls")
    return {
        "chat_template": abilities.template,
        "chat_template_caps": {
            **{f"supports_{what}": bool(abilities.template) for what in takes},
            "supports_reasoning_effort": abilities.thinks,
            "reasoning_effort_levels": efforts,
        },
        "bos_token": named.get("bos_token", ""),
        "eos_token": named.get("eos_token", ""),
    }
