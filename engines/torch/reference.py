"""A model as transformers alone runs it: in fp32 on the CPU, one text at a time, with no cache."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import (
    CONFIG_MAPPING,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
)

from engines.embedding.recipe import Recipe
from engines.errors import InsufficientMemoryError, UnsupportedModelError
from engines.files.model_files import ModelFiles
from engines.loading.sizing import megabytes
from engines.options import ModelSpec
from engines.system.cores import default_threads
from engines.torch.encoder import load_encoder
from engines.torch.loader import load_pretrained, weight_files
from engines.types import Encoder, EncoderText, Logits


def decoder(files: ModelFiles, spec: ModelSpec, room: int) -> Callable[[Sequence[int]], Logits]:
    """From a text's tokens to the logits of each. Its weights may take `room` bytes."""
    _prepare(files, spec, room)
    family = files.config.model_type
    sees = (
        family in CONFIG_MAPPING and CONFIG_MAPPING[family] in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    )
    auto = AutoModelForImageTextToText if sees else AutoModelForCausalLM
    model = load_pretrained(auto, files, spec, torch.float32, "eager")  # SDPA drops a softcap.

    @torch.inference_mode()
    def logits_of(tokens: Sequence[int]) -> Logits:
        logits: Logits = model(input_ids=torch.tensor([tokens]), use_cache=False).logits[0].numpy()
        return logits

    return logits_of


def encoder(files: ModelFiles, spec: ModelSpec, recipe: Recipe, room: int) -> Encoder:
    _prepare(files, spec, room)
    model = load_encoder(files, spec, recipe, torch.float32)

    @torch.inference_mode()
    def run(text: EncoderText) -> NDArray[np.float32]:
        inputs: dict[str, Any] = {"input_ids": torch.tensor([text.ids])}
        if text.second_from and getattr(model.config, "type_vocab_size", 0) > 1:
            inputs["token_type_ids"] = (torch.arange(len(text.ids)) >= text.second_from)[
                None
            ].long()
        output = model(**inputs)
        return np.asarray(output.logits if recipe.scores else output.last_hidden_state[0])

    return Encoder(lambda texts: [*map(run, texts)], batch_tokens=0)


def _prepare(files: ModelFiles, spec: ModelSpec, room: int) -> None:
    if method := files.config.quantization:
        raise UnsupportedModelError(f"its weights are quantised ({method}), so there is no fp32")
    if files.config.model_type not in CONFIG_MAPPING and not spec.trust_remote_code:
        raise UnsupportedModelError("transformers does not have its code")
    weights = weight_files(files, spec)
    size = sum(files.sizes[name] for name in weights) * 4 // files.config.stored_bytes
    if size > room:
        raise InsufficientMemoryError(
            f"in fp32 it needs {megabytes(size)} MB, and there is room for {max(0, room) // 10**6}"
        )
    files.fetch(weights)
    torch.set_num_threads(spec.threads or default_threads())
