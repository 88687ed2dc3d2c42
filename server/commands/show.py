"""A model's settings, abilities and template, as a server here has them. Loads no weights."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import fields

from constraints.tools.formats import FORMATS
from engines.errors import RequestError
from engines.loading.choice import Choice, choose
from engines.loading.failures import explained
from engines.loading.model import default_sampling
from engines.loading.sizing import megabytes
from engines.loading.text import load_text
from engines.options import ModelSpec
from engines.prompts.text import LACKS_TEMPLATE, ModelText
from engines.sampling_params import Sampling
from server.client.remote import if_running
from server.config.problems import ConfigError
from server.config.specs import Config
from server.core.abilities import abilities_of
from server.terminal.display import show_notices
from server.terminal.output import harmless, print_table

Rows = Iterator[tuple[str, object]]

_SHOWN_APART = (
    *("name", "base_name", "source", "cache_dir", "engine", "dtype", "context", "context_cap"),
    *("sampling", "system", "stops", "chat_template", "preload"),
)


def run(config: Config, model: str, template: bool) -> None:
    spec, text = config.as_served(model), None
    with explained(spec.name, "show"):
        choice = choose(spec, config.memory())
        if choice.writes:
            own = load_text(choice.files, spec, choice.sizing.context, choice.sizing.plan.sees)
            text = own.served_as(spec)
        sampling = dict(_sampling(choice)) if text else {}
    with if_running(config) as server, suppress(RequestError):  # It may want another key.
        if server:
            show_notices(server)
    source = abilities_of(text).template if text else ""
    if template:
        if not source:
            raise ConfigError(f"{spec.name} {LACKS_TEMPLATE}.")
        print(harmless(source))
        return
    tables = {
        "Model": dict(_facts(choice)),
        "Abilities": dict(_abilities(text)) if text else {},
        "Sampling": sampling,
        "Settings": dict(_settings(spec, text)),
    }
    for heading, rows in filter(lambda table: table[1], tables.items()):
        print(heading)
        print_table([["", name, _written(value)] for name, value in rows.items()])
        print()
    for heading, body in {"System": text and text.system, "Template": source}.items():
        if body:
            print(heading, *(f"  {line}" for line in harmless(body).splitlines()), "", sep="\n")


def _facts(choice: Choice) -> Rows:
    spec, files, sizing = choice.spec, choice.files, choice.sizing
    yield "name", spec.name
    if spec.base_name:
        yield "variant of", spec.base_name
    yield "source", str(spec.source)
    if files.repo:
        yield "commit", files.folder.name
    yield "task", ", ".join(choice.tasks)
    if choice.has_text:
        yield "architecture", files.config.model_type
    yield from {"engine": choice.engine, "dtype": sizing.plan.dtype}.items()
    if not choice.is_for_audio:
        yield "context", spec.context_within(sizing.context)
    yield "memory", f"{megabytes(sizing.footprint.total)} MB"


def _abilities(text: ModelText) -> Rows:
    own = abilities_of(text)
    yield "chat", bool(own.template)
    calls = text.call_format(text.templates.select(has_tools=True)) if own.template else None
    yield "tools", next((f"yes, as {n}" for n, each in FORMATS.items() if each is calls), False)
    yield from {"thinking": own.thinks, "images": own.sees, "infill": own.fills_gaps}.items()


def _sampling(choice: Choice) -> Rows:
    """The temperature, and all else that changes the model's distribution."""
    plain, own = vars(Sampling()), vars(default_sampling(choice.files)) | dict(choice.spec.sampling)
    for name in (field.name for field in fields(Sampling)):
        if name == "temperature" or own[name] != plain[name]:
            yield name, own[name]


def _settings(spec: ModelSpec, text: ModelText | None) -> Rows:
    """Those that are not at their defaults."""
    plain = ModelSpec(spec.name, spec.source, spec.cache_dir)
    for name in (field.name for field in fields(spec) if field.name not in _SHOWN_APART):
        if (value := getattr(spec, name)) != getattr(plain, name):
            yield name, value.name if isinstance(value, ModelSpec) else value
    if text and text.stops:
        yield "stops", text.stops


def _written(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, tuple | dict):
        return json.dumps(value, ensure_ascii=False)
    return "never" if value is None else str(value)
