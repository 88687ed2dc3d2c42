"""Runs many sequences in one pass of a transformers model, on a cache of our own."""

import torch
from transformers import PreTrainedModel

from engines.models.config import ModelConfig
from engines.torch.attention import PACKED_ATTENTION
from engines.torch.gpu import GpuRunner
from engines.torch.mapped import PackedStep, TensorKVCache
from engines.torch.onednn import use_onednn
from engines.torch.threads import CPU_THREAD
from engines.types import Batch, CacheLayout, Logits, ModelRunner, Span

# Tokens meet only in attention, and attention is told of every window. Each has a test.
# Others claim as much and are silently wrong: LFM2 keeps state in its convolutions.
PACKED_FAMILIES = frozenset(
    {
        *("llama", "mistral", "qwen2", "qwen3", "smollm3", "granite", "olmo2", "starcoder2"),
        *("gemma", "gemma2", "gemma3_text", "phi", "phi3", "gpt2", "gpt_neox"),
        *("mixtral", "qwen3_moe"),
    }
)


def can_pack(model: PreTrainedModel, config: ModelConfig) -> bool:
    return (
        model.config.model_type in PACKED_FAMILIES
        and type(model).__module__.startswith("transformers.models.")
        and not getattr(model.config, "quantization_config", None)
        and not config.rope_depends_on_length
    )


def packed_runner(
    model: PreTrainedModel, layout: CacheLayout, context: int, *, slots: int, threads: int
) -> ModelRunner:
    """It changes the model, which then runs in no other way."""
    model.set_attn_implementation(PACKED_ATTENTION)
    if _is_on_gpu(model):
        return GpuRunner(model, layout, context, slots=slots)
    return PackedRunner(model, layout, context, slots=slots, threads=threads)


def _is_on_gpu(model: PreTrainedModel) -> bool:
    return model.device.type != "cpu"


class PackedRunner:
    """On a CPU."""

    def __init__(
        self, model: PreTrainedModel, layout: CacheLayout, context: int, *, slots: int, threads: int
    ) -> None:
        self.context = context
        self._model = model
        self._threads = threads
        self.cache = TensorKVCache(layout, slots, context)
        use_onednn(model)
        self.vocab_size = self.forward([Span(0, 0, [0], 1)]).shape[1]
        self.cache.trim(0, 0)

    def forward(self, batch: Batch) -> Logits:
        return CPU_THREAD.submit(self._forward, batch).result()

    @torch.inference_mode()
    def _forward(self, batch: Batch) -> Logits:
        if torch.get_num_threads() != self._threads:  # The count belongs to the calling thread.
            torch.set_num_threads(self._threads)
        tokens: list[int] = []
        positions: list[int] = []
        rows: list[int] = []
        for span in batch:
            tokens += span.tokens
            positions += range(span.start, span.start + len(span.tokens))
            rows += range(len(tokens) - span.logit_rows, len(tokens))
        inputs = torch.tensor([[tokens], [positions]])
        output = self._model(
            input_ids=inputs[0],
            position_ids=inputs[1],
            use_cache=False,
            logits_to_keep=torch.tensor(rows, dtype=torch.long),
            step=PackedStep(batch, self.cache),
        )
        logits: Logits = output.logits[0].float().numpy()
        return logits
