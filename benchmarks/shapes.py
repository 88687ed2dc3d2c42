"""The config.json of published models, for those that are built with random weights."""

from typing import Any

_SMOLLM2 = {
    "model_type": "llama", "architectures": ["LlamaForCausalLM"], "vocab_size": 49152,
    "max_position_embeddings": 8192, "tie_word_embeddings": True, "rms_norm_eps": 1e-5,
}  # fmt: skip
_QWEN3_EXPERTS = {
    "model_type": "qwen3_moe", "architectures": ["Qwen3MoeForCausalLM"],
    "vocab_size": 151936, "hidden_size": 2048, "num_hidden_layers": 48, "head_dim": 128,
    "num_attention_heads": 32, "num_key_value_heads": 4, "num_experts": 128,
    "num_experts_per_tok": 8, "moe_intermediate_size": 768, "norm_topk_prob": True,
    "intermediate_size": 6144, "max_position_embeddings": 40960, "rope_theta": 1e6,
}  # fmt: skip
_QWEN3_5 = {
    "model_type": "qwen3_5_text", "architectures": ["Qwen3_5ForCausalLM"], "vocab_size": 248320,
    "max_position_embeddings": 262144, "tie_word_embeddings": True,
    "rope_parameters": {"rope_theta": 1e7, "mrope_section": [11, 11, 10]},
}  # fmt: skip

SHAPES: dict[str, dict[str, Any]] = {
    "SmolLM2-360M": _SMOLLM2 | {
        "hidden_size": 960, "intermediate_size": 2560, "num_hidden_layers": 32,
        "num_attention_heads": 15, "num_key_value_heads": 5, "rope_theta": 100000,
    },
    "SmolLM2-1.7B": _SMOLLM2 | {
        "hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 24,
        "num_attention_heads": 32, "num_key_value_heads": 32, "rope_theta": 130000,
    },
    "Qwen3-4B": {
        "model_type": "qwen3", "architectures": ["Qwen3ForCausalLM"],
        "vocab_size": 151936, "hidden_size": 2560, "intermediate_size": 9728,
        "num_hidden_layers": 36, "head_dim": 128, "num_attention_heads": 32,
        "num_key_value_heads": 8, "max_position_embeddings": 40960, "tie_word_embeddings": True,
        "rope_theta": 1e6,
    },
    "Qwen3.5-0.8B": _QWEN3_5 | {
        "hidden_size": 1024, "intermediate_size": 3584, "num_hidden_layers": 24,
        "num_attention_heads": 8, "num_key_value_heads": 2, "linear_num_value_heads": 16,
    },
    "Qwen3.5-4B": _QWEN3_5 | {
        "hidden_size": 2560, "intermediate_size": 9216, "num_hidden_layers": 32,
        "num_attention_heads": 16, "num_key_value_heads": 4,
    },
    "Qwen3.5-35B-A3B": _QWEN3_5 | {
        "model_type": "qwen3_5_moe_text", "architectures": ["Qwen3_5MoeForCausalLM"],
        "hidden_size": 2048, "num_hidden_layers": 40, "num_attention_heads": 16,
        "tie_word_embeddings": False,
    },
    "Qwen3-30B-A3B": _QWEN3_EXPERTS,
    "Qwen3-30B-A3B-8-layers": _QWEN3_EXPERTS | {"num_hidden_layers": 8},
}  # fmt: skip
