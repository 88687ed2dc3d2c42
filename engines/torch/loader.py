"""Decides whether torch may run a model, and how, before its weights are fetched."""

import copy
import logging
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import torch
from transformers import (
    CONFIG_MAPPING,
    MODEL_FOR_CAUSAL_LM_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    PreTrainedConfig,
    PreTrainedModel,
)
from transformers import __version__ as transformers_version

from engines.errors import LoadError, SourceChangedError, UnsupportedModelError
from engines.files.model_files import PICKLE, SAFETENSORS, ModelFiles
from engines.files.progress import Report
from engines.loading.plan import Opener, Plan
from engines.models.config import ModelConfig
from engines.options import ModelSpec
from engines.system.cores import default_threads
from engines.torch.devices import DTYPES, fast_dtypes, memory_of, pick_device, step_tokens
from engines.torch.guard import DecoderTrial, Receipt
from engines.torch.packed import can_pack, packed_runner
from engines.torch.stepwise import StepwiseRunner
from engines.torch.threads import on_passing_thread
from engines.types import STEP_TOKENS, ModelRunner
from tokenizers_ext.imports import LATE_IMPORT

logger = logging.getLogger("tokenmill")

# transformers changes torch's global defaults while it builds a model.
BUILDING = threading.Lock()
CPU = torch.device("cpu")
_STEPWISE = "one reply at a time, with no reuse"
_BYTES_A_STEP_TOKEN = 2**20  # Its activations, and its row of a long text's mask.
_CUDA_TOKEN_COST = 0.05


@dataclass(frozen=True)
class _Recipe:
    files: ModelFiles
    spec: ModelSpec
    weights: Sequence[str]
    config: PreTrainedConfig
    attention: str
    """transformers' own."""
    packs: bool
    device: torch.device


def plans(files: ModelFiles, spec: ModelSpec) -> Sequence[Plan]:
    device = pick_device(spec.device)
    weights = weight_files(files, spec)
    with BUILDING, LATE_IMPORT:  # Each architecture's code is imported on first use.
        config = _read_config(files, spec)
        _check_quantization(config, files.config.quantization)
        skeleton = _skeleton(config, spec)
    resolved = ModelConfig(config.to_dict())  # With transformers' defaults filled in.
    packs = can_pack(skeleton, resolved)
    recipe = _Recipe(files, spec, weights, config, _stock_attention(skeleton), packs, device)
    parameters = sum(parameter.numel() for parameter in skeleton.parameters())
    stored = next((name for name, dtype in DTYPES.items() if dtype == config.dtype), "fp32")
    automatic = [stored, "bf16"] if stored in fast_dtypes(device) else ["fp32", stored]
    tokens = step_tokens(device) if packs else STEP_TOKENS
    return [
        Plan(
            name,
            weights,
            parameters * DTYPES[name].itemsize,
            resolved.cache_layout(DTYPES[name].itemsize),
            resolved.context,
            partial(_prepare, recipe, DTYPES[name]),
            device_name=str(device),
            memory=memory_of(device),
            automatic=name in automatic,
            token_cost=_CUDA_TOKEN_COST if device.type == "cuda" else Plan.token_cost,
            step_tokens=tokens,
            step_bytes=(tokens - STEP_TOKENS) * _BYTES_A_STEP_TOKEN,
            note=None if packs else _STEPWISE,
        )
        for name in dict.fromkeys([*automatic, *DTYPES])
    ]


def weight_files(files: ModelFiles, spec: ModelSpec) -> list[str]:
    weights = files.shards(SAFETENSORS) or files.shards(PICKLE)
    if not weights:
        raise UnsupportedModelError(f"it has neither {SAFETENSORS} nor {PICKLE}")
    if not (spec.allow_pickle or all(name.endswith(".safetensors") for name in weights)):
        raise UnsupportedModelError(
            "its weights are pickles, which can run code. If you trust its makers, "
            "set allow_pickle: true in its entry in config.yaml"
        )
    return weights


def _check_quantization(config: PreTrainedConfig, method: str | None) -> None:
    """Most methods need a library or a GPU, which transformers would miss only at the load."""
    if not method:
        return
    from transformers.quantizers.auto import AutoHfQuantizer

    try:
        quantizer = AutoHfQuantizer.from_config(config.quantization_config, pre_quantized=True)
        quantizer.validate_environment(device_map=None, weights_only=True)
    except Exception as error:  # Each method checks in its own way.
        cause = str(error).partition("\n")[0]
        raise UnsupportedModelError(f"transformers cannot run {method} here: {cause}") from error


def _read_config(files: ModelFiles, spec: ModelSpec) -> PreTrainedConfig:
    family = files.config.model_type
    known = family in CONFIG_MAPPING
    has_code = "AutoModelForCausalLM" in files.config.own_code
    if has_code and spec.trust_remote_code:
        files.fetch([name for name in files.sizes if name.endswith(".py")])
    elif known and CONFIG_MAPPING[family] in MODEL_FOR_CAUSAL_LM_MAPPING:
        pass
    elif has_code:
        raise UnsupportedModelError(
            "it needs to run code from its own files. If you trust its makers, "
            "set trust_remote_code: true in its entry in config.yaml"
        )
    else:
        raise UnsupportedModelError(
            f"transformers {transformers_version} has no text-generating model of the type "
            f"{family:.60}. A newer Tokenmill, with a newer transformers, may have one"
        )
    try:
        config: PreTrainedConfig = AutoConfig.from_pretrained(
            files.folder, trust_remote_code=spec.trust_remote_code
        )
    except Exception as error:  # Each config class checks itself in its own way.
        raise LoadError(f"transformers cannot read its config.json: {error}") from error
    if getattr(config, "transformers_weights", None):
        raise UnsupportedModelError("its config.json names other weights (transformers_weights)")
    return config


def _skeleton(config: PreTrainedConfig, spec: ModelSpec) -> PreTrainedModel:
    """The model with no memory behind its weights."""
    with torch.device("meta"):
        model: PreTrainedModel = AutoModelForCausalLM.from_config(
            copy.deepcopy(config), **_code_options(spec, "eager")
        )
    return model


def _stock_attention(model: PreTrainedModel) -> str:
    capped = getattr(model.config.get_text_config(), "attn_logit_softcapping", None)
    return "sdpa" if model._supports_sdpa and not capped else "eager"  # SDPA drops the cap.


def _code_options(spec: ModelSpec, attention: str | None) -> dict[str, Any]:
    # Stated, since config.json could otherwise name a kernel on the Hub, which is remote code.
    return {
        "trust_remote_code": spec.trust_remote_code,
        "attn_implementation": attention,
        "experts_implementation": None,
    }


def _prepare(recipe: _Recipe, dtype: torch.dtype, report: Report) -> Opener:
    recipe.files.fetch(recipe.weights, report)
    return partial(_open, recipe, dtype)


def load_pretrained(
    auto: Any,
    files: ModelFiles,
    spec: ModelSpec,
    dtype: torch.dtype,
    attention: str | None = None,
    unused: tuple[str, ...] = (),
    device: torch.device = CPU,
) -> PreTrainedModel:
    """With one of transformers' Auto classes. Tensors that begin with one of `unused` may lack."""
    fingerprint = files.fingerprint()
    with BUILDING, LATE_IMPORT:
        try:
            loaded: tuple[PreTrainedModel, Any] = auto.from_pretrained(
                files.folder,
                dtype=dtype,
                use_safetensors=weight_files(files, spec)[0].endswith(".safetensors"),
                output_loading_info=True,
                **_code_options(spec, attention),
            )
        except Exception as error:
            raise LoadError(f"transformers cannot load its weights: {error}") from error
    model, found = loaded
    # transformers would fill them with random numbers.
    if missing := [key for key in found["missing_keys"] if not key.startswith(unused)]:
        raise UnsupportedModelError(f"its weights lack the tensor {min(missing)}")
    module: torch.nn.Module = model.requires_grad_(False)
    module.to(device)
    # transformers leaves them mapped, so a write to their file would change them, or kill us.
    for tensor in chain(model.parameters(), model.buffers()):
        if tensor.is_cpu and not files.repo:
            tensor.data = tensor.data.clone()
    if files.fingerprint() != fingerprint:
        raise SourceChangedError.of("one of its files")
    return model


class _MismatchError(UnsupportedModelError):
    pass


@on_passing_thread
def _open(recipe: _Recipe, dtype: torch.dtype, context: int) -> ModelRunner:
    message = "%s: on %s, %s. %s. Please report this, with what `tokenmill check` prints."
    for packs in (True, False) if recipe.packs else (False,):
        try:
            return _tried_runner(recipe, dtype, context, packs=packs)
        except _MismatchError as error:
            fault = str(error)
        outcome = f"It runs {_STEPWISE}" if packs else "torch will not run it"
        logger.warning(message, recipe.spec.name, recipe.device, fault, outcome)
        memory_of(recipe.device).reclaim()  # Packing changes a model, so the next way loads anew.
    raise UnsupportedModelError(f"on {recipe.device}, {fault}")


def _tried_runner(recipe: _Recipe, dtype: torch.dtype, context: int, *, packs: bool) -> ModelRunner:
    files, spec = recipe.files, recipe.spec
    torch.set_num_threads(threads := spec.threads or default_threads())
    model: Any = load_pretrained(
        AutoModelForCausalLM, files, spec, dtype, recipe.attention, device=recipe.device
    )
    layout = ModelConfig(recipe.config.to_dict()).cache_layout(dtype.itemsize)
    extent = DecoderTrial.extent(context, spec.max_sequences)
    receipt = Receipt(spec.cache_dir, files, recipe.weights, model, packs, extent)
    runner: ModelRunner
    try:
        trial = None if receipt.exists() else DecoderTrial(model, context)
        if packs:
            slots = spec.max_sequences
            runner = packed_runner(model, layout, context, slots=slots, threads=threads)
        else:
            runner = StepwiseRunner(model, layout, context, threads=threads)
        fault = trial.fault(runner) if trial else None
    except (torch.OutOfMemoryError, MemoryError, LoadError, UnsupportedModelError):
        raise
    except Exception as error:  # Such as a kernel that this device lacks.
        fault = f"a trial failed ({' '.join(str(error).split())[:200]})"
    if fault:
        raise _MismatchError(f"{'in packed batches' if packs else 'step by step'}, {fault}")
    receipt.write()
    return runner
