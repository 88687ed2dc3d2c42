"""Puts a model's files, tokenizer, runner and engine together."""

import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from constraints.matcher import GrammarCompiler
from engines.engine import Engine
from engines.errors import LoadError
from engines.files.sources import ModelFiles, locate
from engines.options import ModelSpec
from engines.slots import CacheBudget
from engines.types import ModelRunner, Sampling
from engines.vocabulary import Vocabulary
from tokenizers_ext.chat import ChatTemplate
from tokenizers_ext.imports import LATE_IMPORT
from tokenizers_ext.tokenizer import Tokenizer

logger = logging.getLogger("tokenmill")


@dataclass(frozen=True)
class LoadedModel:
    tokenizer: Tokenizer
    template: ChatTemplate
    vocabulary: Vocabulary
    grammars: GrammarCompiler
    default_sampling: Sampling
    engine: Engine


def load_model(spec: ModelSpec, budget: CacheBudget) -> LoadedModel:
    started = time.perf_counter()
    files = locate(spec.source)
    sampling = _default_sampling(files.read_json("generation_config.json"))
    Tokenizer.check_files(files.folder)
    open_runner = _import_runner()
    # Side by side: the tokenizer's time goes on Python imports, the runner's on native code.
    with ThreadPoolExecutor(1) as pool:
        loading_tokenizer = pool.submit(Tokenizer.load, files.folder)
        runner = open_runner(files, spec, budget.size)
    tokenizer = loading_tokenizer.result()
    template = ChatTemplate(tokenizer)
    vocabulary = Vocabulary(tokenizer, runner.vocab_size, _end_ids(files, tokenizer, template))
    grammars = GrammarCompiler(tokenizer, vocabulary.size, vocabulary.end_ids)
    engine = Engine(runner, vocabulary, budget)
    logger.info("%s is ready (%.1f s)", spec.name, time.perf_counter() - started)
    return LoadedModel(tokenizer, template, vocabulary, grammars, sampling, engine)


def _import_runner() -> Callable[[ModelFiles, ModelSpec, int], ModelRunner]:
    with LATE_IMPORT:  # A runtime is imported with its first model.
        from engines.onnx.fused.loader import open_onnx_runner

    return open_onnx_runner


def _end_ids(files: ModelFiles, tokenizer: Tokenizer, template: ChatTemplate) -> set[int]:
    ids = [tokenizer.eos_id, template.end_of_turn_id]
    for name in ("generation_config.json", "config.json"):
        named = files.read_json(name).get("eos_token_id")
        ids += named if isinstance(named, list) else [named]
    return {id_ for id_ in ids if isinstance(id_, int)}


class _GenerationConfig(BaseModel):
    temperature: float | None = Field(None, ge=0)
    top_k: int | None = None
    top_p: float | None = Field(None, ge=0, le=1)
    min_p: float | None = Field(None, ge=0, le=1)
    repetition_penalty: float | None = Field(None, gt=0)


def _default_sampling(config: dict[str, Any]) -> Sampling:
    if config.get("do_sample") is False:
        config = config | {"temperature": 0}
    try:
        return Sampling(**_GenerationConfig(**config).model_dump(exclude_none=True))
    except ValidationError as error:
        raise LoadError.in_file("generation_config.json", error) from error
