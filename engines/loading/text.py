"""Fetches and loads a model's tokenizer and templates."""

import logging
from pathlib import Path

from engines.errors import FetchError, LoadError, UnsupportedModelError
from engines.files.model_files import ModelFiles
from engines.files.voices import VoiceFiles
from engines.gguf.files import GgufFiles
from engines.options import ModelSpec
from engines.prompts.text import ChatTemplates, ModelText
from engines.vision.families import processor_for
from engines.vision.image_input import ImageInput
from tokenizers_ext.errors import MissingVocabularyError
from tokenizers_ext.files import PROCESSOR_TEMPLATE, TEMPLATE, companions, find_vocabulary
from tokenizers_ext.tokenizer import Tokenizer

logger = logging.getLogger("tokenmill")


def _with_tokenizer(files: ModelFiles) -> ModelFiles:
    """An adapter that was saved with a tokenizer was trained with that one, and its template."""
    return files.adapter if files.adapter and "tokenizer.json" in files.adapter.sizes else files


def find_tokenizer(files: ModelFiles, spec: ModelSpec) -> str | Path:
    """A name among the model's files, or a path. Quick, for before a long download."""
    files, wanted = _with_tokenizer(files), spec.tokenizer_file
    if isinstance(files, VoiceFiles):
        raise UnsupportedModelError("it is a voice, and has no tokens. Name another model")
    if wanted is None and isinstance(files, GgufFiles):
        return next(iter(files.sizes))
    if wanted is None:
        return find_vocabulary(files.sizes)
    if not (wanted.exists() if isinstance(wanted, Path) else wanted in files.sizes):
        raise MissingVocabularyError(
            f"its tokenizer, {wanted}, is neither beside the config file nor one of the model's "
            "files. Check the path"
        )
    return wanted


def load_tokenizer(files: ModelFiles, spec: ModelSpec) -> Tokenizer:
    files, file = _with_tokenizer(files), find_tokenizer(files, spec)
    if isinstance(files, GgufFiles) and not (isinstance(file, Path) and file.is_dir()):
        if isinstance(file, Path):
            return Tokenizer.load(file.parent, file, spec.tokenizer_settings)
        settings, size = spec.tokenizer_settings, files.embedded_tokens
        return Tokenizer.from_gguf(files.metadata, settings, size, spec.chat_template)
    if isinstance(file, Path) and file.is_dir():
        return Tokenizer.load(file, None, spec.tokenizer_settings)
    files.fetch(companions(files.sizes, str(file)))
    if isinstance(file, str):
        [file] = files.fetch([file])
    return Tokenizer.load(files.folder, file, spec.tokenizer_settings)


def load_text(files: ModelFiles, spec: ModelSpec, context: int, sees: bool = False) -> ModelText:
    tokenizer = load_tokenizer(files, spec)
    if not (tokenizer.settings.chat_template or TEMPLATE in files.sizes or spec.chat_template):
        _fetch_template(_with_tokenizer(files), spec)
    image_input = _image_input(files, spec, tokenizer) if sees else None
    templates = ChatTemplates.load(
        tokenizer, spec.chat_template, image_input.markup if image_input else ""
    )
    system, stops = (files.system, files.stops) if isinstance(files, GgufFiles) else ("", ())
    return ModelText(spec, tokenizer, templates, context, image_input, system, stops)


def _fetch_template(files: ModelFiles, spec: ModelSpec) -> None:
    try:
        files.fetch_any_of(PROCESSOR_TEMPLATE)
    except FetchError as error:
        logger.warning("%s lacks its %s: %s", spec.name, PROCESSOR_TEMPLATE, error)


def _image_input(files: ModelFiles, spec: ModelSpec, tokenizer: Tokenizer) -> ImageInput | None:
    """A model that cannot be shown an image still takes texts."""
    try:
        files.fetch_any_of(PROCESSOR_TEMPLATE)
        return ImageInput(processor_for(*files.image_settings, spec.max_image_tokens), tokenizer)
    except (LoadError, FetchError) as error:
        logger.warning("%s takes no images: %s", spec.name, error)
        return None
