"""Plans for an embedding model on torch."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import CONFIG_MAPPING, AutoModel

from engines.errors import LoadError, UnsupportedModelError
from engines.files.model_files import ModelFiles
from engines.files.progress import Report
from engines.loading.plan import NO_CACHE, Opener, Plan
from engines.options import ModelSpec
from engines.system.cores import default_threads
from engines.torch.devices import DTYPES, memory_of, pick_device
from engines.torch.loader import BUILDING, weight_files
from engines.torch.threads import CPU_THREAD, on_passing_thread
from engines.types import Encoder
from tokenizers_ext.imports import LATE_IMPORT


def plans(files: ModelFiles, spec: ModelSpec) -> Sequence[Plan]:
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
    def open_encoder(dtype: torch.dtype, _context: int) -> Encoder:
        with BUILDING, LATE_IMPORT:
            try:
                loaded: Any = AutoModel.from_pretrained(
                    files.folder,
                    dtype=dtype,
                    use_safetensors=weights[0].endswith(".safetensors"),
                    trust_remote_code=spec.trust_remote_code,
                    attn_implementation=None,  # Or config.json could name a kernel on the Hub.
                    output_loading_info=True,
                )
            except Exception as error:
                raise LoadError(f"transformers cannot load its weights: {error}") from error
        model, found = loaded
        if missing := [key for key in found["missing_keys"] if not key.startswith("pooler.")]:
            raise UnsupportedModelError(f"its weights lack the tensor {min(missing)}")
        states = partial(_states, model.to(device), spec.threads or default_threads())
        return Encoder(lambda ids, mask: CPU_THREAD.submit(states, ids, mask).result())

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


@torch.inference_mode()
def _states(
    model: Any, threads: int, ids: NDArray[np.int64], mask: NDArray[np.int64]
) -> NDArray[np.float32]:
    if torch.get_num_threads() != threads:
        torch.set_num_threads(threads)
    input_ids, attention_mask = (torch.from_numpy(array).to(model.device) for array in (ids, mask))
    output = model(input_ids=input_ids, attention_mask=attention_mask)
    states: NDArray[np.float32] = output.last_hidden_state.float().cpu().numpy()
    return states
