"""torch's own RMS norm, which is one kernel where transformers' is eight."""

from typing import Any

from torch import nn

# Each multiplies by its weight as it is. Gemma's adds one to it.
_PLAIN = {
    f"{family}RMSNorm"
    for family in (
        *("Llama", "Mistral", "Mixtral", "Qwen2", "Qwen3", "Qwen3Moe"),
        *("SmolLM3", "Granite", "Olmo2", "Phi3"),
    )
}


def fuse_norms(model: nn.Module) -> None:
    norms: dict[str, Any] = {n: m for n, m in model.named_modules() if type(m).__name__ in _PLAIN}
    for name, norm in norms.items():
        fused = nn.RMSNorm(norm.weight.shape, norm.variance_epsilon, device="meta")
        fused.weight = norm.weight
        model.set_submodule(name, fused)
