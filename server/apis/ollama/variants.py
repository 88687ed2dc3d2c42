"""/api/create and /api/copy: a served model under another name, with defaults of its own."""

import logging
import re
from collections.abc import Iterator

from pydantic import Field

from engines.errors import RequestError, invalid_value
from engines.loading.sources import plain_name
from engines.registry.catalog import LATEST
from server.apis.ollama.fields import Options
from server.apis.ollama.models import OneModel, shown_template
from server.apis.ollama.pulls import SUCCESS, listed
from server.config.variants import Changes, variants_in
from server.core.abilities import abilities_of, planned
from server.core.context import Answer, RequestContext
from server.core.limits import check_limit
from server.core.validation import Json, WireModel, unbuilt_fields
from server.data.database import storage_error

logger = logging.getLogger("tokenmill")

_NAME = re.compile(r"\w[\w.-]{0,79}(/\w[\w.-]{0,79}){0,2}(:\w[\w.-]{0,79})?", re.ASCII)
_ENTRY = "Give the model an entry in config.yaml."


class CreateRequest(OneModel):
    unbuilt = {
        **unbuilt_fields("modelfile path", remedy="Use 'from', 'system' and 'parameters'."),
        **unbuilt_fields("files adapters draft_files", {}, remedy=_ENTRY),
        **unbuilt_fields("messages", [], remedy="Put the examples in 'system'."),
        **unbuilt_fields("quantize quantization", remedy="Add a dtype to 'from', as in NAME|q4."),
        **unbuilt_fields("renderer parser remote_host"),
    }

    base: str = Field(alias="from")
    system: str | None = None
    template: str | None = None
    parameters: Options = Field(default_factory=Options)
    stream: bool = True

    def changes(self) -> Changes:
        own, stated = self.parameters, self.parameters.model_fields_set
        return Changes(
            system=self.system,
            sampling=own.sampling_as_in_llama_cpp(),
            stops=tuple(own.stop) if "stop" in stated else None,
            max_tokens=max(0, own.num_predict) if "num_predict" in stated else None,
            context_cap=own.num_ctx if "num_ctx" in stated else None,
        )


class CopyRequest(WireModel):
    source: str
    destination: str


async def create_model(request: RequestContext, asked: CreateRequest) -> Answer:
    name, changes = _new_name(request, asked.model, "model"), asked.changes()
    check_limit("parameters.stop", len(changes.stops or ()), "max_stops", request.settings)
    request.registry.catalog.resolve(asked.base, or_any=False)
    entry = await planned(request.registry, asked.base)
    assert entry.choice
    if not entry.choice.writes and (asked.template or changes != Changes()):
        problem = f"{entry.spec.name} writes no text, so it takes no 'system' or 'parameters'."
        raise invalid_value("from", problem)
    if asked.template:  # Apps send back the one that they were shown.
        own = shown_template(abilities_of(await request.registry.text(asked.base)))
        if asked.template != own:
            raise invalid_value("template", f"a variant has its base's own. {_ENTRY}")
    request.ignore(_unmet(asked.parameters, entry.choice.sizing.context))
    _store(request, asked.base, name, changes)
    left_out = [{"status": f"left out: {', '.join(request.ignored)}"}] * bool(request.ignored)
    return listed(*left_out, SUCCESS) if asked.stream else SUCCESS


async def copy_model(request: RequestContext, asked: CopyRequest) -> Json:
    _store(request, asked.source, _new_name(request, asked.destination, "destination"), Changes())
    return SUCCESS


def _unmet(parameters: Options, context: int) -> Iterator[str]:
    if parameters.num_ctx > context:
        yield "parameters.num_ctx"
    if parameters.num_predict == 0:
        yield "parameters.num_predict"


def _new_name(request: RequestContext, given: str, field: str) -> str:
    if not _NAME.fullmatch(name := given.removesuffix(LATEST)):
        problem = "it must be a name such as helper, me/helper or helper:v2, of letters and digits."
        raise invalid_value(field, problem)
    config = request.config
    served = {plain_name(own).casefold(): own for own in request.registry.catalog.all()}
    own = served.get(plain_name(name).casefold(), name)
    if own in config.variants():  # It is replaced, as in Ollama.
        return own
    if plain_name(name).casefold() in served or config.has_entry(name):
        message = f"{own} is served already, and is no variant. Choose another name."
        raise RequestError("model_listed", message, field)
    return name


def _store(request: RequestContext, base: str, name: str, changes: Changes) -> None:
    config, spec = request.config, request.registry.catalog.resolve(base, or_any=False)
    try:
        variants_in(config.data_dir).write(name, config.variant_of(spec, name, changes))
    except OSError as error:
        raise storage_error(
            f"The server cannot write to its data_dir: {error.strerror}."
        ) from error
    logger.info("%s is now a variant of %s", name, spec.name)
