"""Plans for an embedding model or a cross-encoder on torch."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import CONFIG_MAPPING, AutoModel, AutoModelForSequenceClassification

from engines.embedding.padding import Padded, padded_encoder
from engines.embedding.recipe import Recipe
from engines.errors import UnsupportedModelError
from engines.files.model_files import ModelFiles
from engines.files.progress import Report
from engines.loading.plan import NO_CACHE, Opener, Plan
from engines.models.encoders import ENCODERS
from engines.options import ModelSpec
from engines.system.cores import default_threads
from engines.torch.devices import DTYPES, check_ids, memory_of, pick_device, step_tokens
from engines.torch.guard import Receipt, padding_fault
from engines.torch.loader import CPU, load_pretrained, weight_files
from engines.torch.threads import CPU_THREAD, on_passing_thread
from engines.types import STEP_TOKENS, Encoder

logger = logging.getLogger("tokenmill")


def plans(files: ModelFiles, spec: ModelSpec, recipe: Recipe) -> Sequence[Plan]:
    device, weights = pick_device(spec.device), weight_files(files, spec)
    config = files.config
    if not spec.trust_remote_code and (config.own_code or config.model_type not in CONFIG_MAPPING):
        raise UnsupportedModelError(
            "transformers does not have its code. If you trust its makers, "
            "set trust_remote_code: true in its entry in config.yaml"
        )
    parameters = sum(files.sizes[name] for name in weights) // config.stored_bytes

    def prepare(dtype: torch.dtype, report: Report) -> Opener:
        code = [name for name in files.sizes if name.endswith(".py") and spec.trust_remote_code]
        files.fetch([*weights, *code], report)
        return partial(open_encoder, dtype)

    @on_passing_thread
    def open_encoder(dtype: torch.dtype, context: int) -> Encoder:
        model = load_encoder(files, spec, recipe, dtype, device)
        run = partial(_run, model, spec.threads or default_threads())
        encoder = partial(padded_encoder, lambda batch: CPU_THREAD.submit(run, batch).result())
        # A decoder that classifies finds its last token by an id of padding, which ours is not.
        if recipe.scores and config.model_type not in ENCODERS:
            return encoder(batches=False)
        if not (receipt := Receipt(spec.cache_dir, files, weights, model)).exists():
            if fault := padding_fault(model, encoder(batches=True), context):
                logger.warning(
                    "%s: on %s, %s. It runs one text at a time.", spec.name, device, fault
                )
                return encoder(batches=False)
            receipt.write()
        batched = encoder(batches=True)
        tokens = batched.batch_tokens * step_tokens(device) // STEP_TOKENS
        return replace(batched, batch_tokens=tokens)

    return [
        Plan(
            name,
            weights,
            parameters * dtype.itemsize,
            NO_CACHE,
            None,
            partial(prepare, dtype),
            device_name=str(device),
            memory=memory_of(device),
            automatic=name == "fp32",
        )
        for name, dtype in DTYPES.items()
    ]


def load_encoder(
    files: ModelFiles,
    spec: ModelSpec,
    recipe: Recipe,
    dtype: torch.dtype,
    device: torch.device = CPU,
) -> Any:
    if recipe.scores:
        return load_pretrained(
            AutoModelForSequenceClassification, files, spec, dtype, device=device
        )
    return load_pretrained(AutoModel, files, spec, dtype, unused=("pooler.",), device=device)


@torch.inference_mode()
def _run(model: Any, threads: int, batch: Padded) -> NDArray[np.float32]:
    if torch.get_num_threads() != threads:
        torch.set_num_threads(threads)
    check_ids(batch.input_ids.ravel().tolist(), model.config.get_text_config().vocab_size)
    inputs = {name: torch.from_numpy(a).to(model.device) for name, a in batch._asdict().items()}
    if not batch.token_type_ids.any() or getattr(model.config, "type_vocab_size", 0) < 2:
        del inputs["token_type_ids"]
    output = model(**inputs)
    results = output["logits" if "logits" in output else "last_hidden_state"]
    floats: NDArray[np.float32] = results.float().cpu().numpy()
    return floats
