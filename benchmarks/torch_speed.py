"""The torch engine's packed runner on a published shape with random weights. It needs torch."""

from collections.abc import Iterator, Mapping
from statistics import median_low
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from benchmarks.phases import DEPTH, head, row
from benchmarks.random_model import LOGIT_SPREAD
from benchmarks.task_times import CROWD, WORKLOADS, batch_at, rounds_within, sampled_step
from engines.models.config import ModelConfig
from engines.system.cores import default_threads
from engines.torch.devices import (
    DTYPES,
    device_name,
    fast_dtypes,
    memory_of,
    pick_device,
    step_tokens,
)
from engines.torch.packed import can_pack, packed_runner


def lines(shapes: Mapping[str, dict[str, Any]], wanted: str, seconds: float) -> Iterator[str]:
    """A table in Markdown. `auto` takes only a GPU."""
    if (device := pick_device(wanted)).type == "cpu" and wanted == "auto":
        yield "Skipped: torch finds no GPU."
        return
    dtype = next(name for name in ("bf16", "fp16", "fp32") if name in fast_dtypes(device))
    yield f"Tokens a second on {device_name(device)}, in {dtype}, with torch {torch.__version__}.\n"
    yield from head("Shape", *WORKLOADS)
    for name, shape in shapes.items():
        speeds = _speeds(shape, device, DTYPES[dtype], seconds / len(shapes) / len(WORKLOADS))
        yield row(name, *speeds)
        memory_of(device).reclaim()


def _speeds(
    shape: dict[str, Any], device: torch.device, dtype: torch.dtype, seconds: float
) -> Iterator[str]:
    config = AutoConfig.for_model(**shape)
    resolved = ModelConfig(config.to_dict())
    tokens = step_tokens(device)
    layout, context = resolved.cache_layout(dtype.itemsize), DEPTH + tokens
    with torch.device("meta"):
        skeleton = AutoModelForCausalLM.from_config(config)
    size = skeleton.num_parameters() * dtype.itemsize + CROWD * layout.bytes_for(context)
    if not can_pack(skeleton, resolved) or size > 0.8 * memory_of(device).available():
        yield "Skipped: it does not fit, or runs one reply at a time"
        return
    with device:
        model = AutoModelForCausalLM.from_config(config, dtype=dtype).eval().requires_grad_(False)
    # As on the native engine. Flat logits would leave nearly all tokens for top_p to sort.
    model.get_output_embeddings().weight.normal_(0, LOGIT_SPREAD * config.hidden_size**-0.5)
    runner = packed_runner(model, layout, context, slots=CROWD, threads=default_threads())
    for workload in WORKLOADS:
        step = sampled_step(runner, batch := batch_at(runner, workload, DEPTH, tokens))
        for _ in range(3 if device.type == "cuda" else 1):  # It picks kernels, and records a graph.
            step()
        taken = median_low(step() for _ in rounds_within(seconds))
        yield f"{len(batch) * len(batch[0].tokens) / taken:,.1f}"
