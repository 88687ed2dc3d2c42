"""A file for each family, named after its `model_type`. It defines `Config`, a `Family`."""

import importlib
import pkgutil
from dataclasses import replace

from pydantic import ValidationError

from engines.errors import UnsupportedModelError
from engines.models.config import ModelConfig
from engines.models.description import Decoder
from engines.models.encoder import VisionEncoder
from engines.models.family import Family

FAMILIES = tuple(module.name for module in pkgutil.iter_modules(__path__))


def describe(
    config: ModelConfig, families: tuple[str, ...] = FAMILIES, quantizations: tuple[str, ...] = ()
) -> Decoder:
    """Raises UnsupportedModelError wherever the description would be wrong.

    `quantizations` are those that the caller can read for any family.
    """
    if config.model_type not in families:
        raise UnsupportedModelError(
            f"its architecture, {config.model_type}, is none of {', '.join(families)}"
        )
    family = _family(config)
    if config.quantization not in (None, *family.QUANTIZATIONS, *quantizations):
        raise UnsupportedModelError(f"its weights are already quantised ({config.quantization})")
    if others := set(config.classes).difference(family.CLASSES):
        raise UnsupportedModelError.feature(f"the class {', '.join(sorted(others))}")
    try:
        decoder = family.model_validate(config.stated).describe()
    except ValidationError as error:
        raise UnsupportedModelError.in_file("config.json", error) from error
    return replace(decoder, context=max(decoder.context, config.context or 0))


def describe_vision(config: ModelConfig) -> VisionEncoder | None:
    """Of a model that `describe` takes."""
    try:
        return _family(config).model_validate(config.stated).vision()
    except ValidationError as error:
        raise UnsupportedModelError.in_file("config.json", error) from error


def _family(config: ModelConfig) -> type[Family]:
    family: type[Family] = importlib.import_module(f"{__name__}.{config.model_type}").Config
    return family
