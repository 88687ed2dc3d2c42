"""A tiny random model of each family, with the true size of head."""

import json

import numpy as np
from transformers import AutoConfig

from engines.models.config import ModelConfig
from engines.models.families import describe
from tests import tiny
from tests.engines.native.common import divergence


def heads(dim, count=4, kv=2):
    return {"head_dim": dim, "num_attention_heads": count, "num_key_value_heads": kv}


def wide(dim, count=2, kv=1):
    """For a family whose heads divide its width."""
    return {"hidden_size": dim * count, "num_attention_heads": count, "num_key_value_heads": kv}


def scaled(kind, **parameters):
    return {"rope_scaling": {"rope_type": kind, **parameters}}


def longrope(pairs, original):
    short, long = (np.linspace(1, most, pairs).tolist() for most in (3, 40))
    factors = scaled("longrope", short_factor=short, long_factor=long)
    return factors | {"original_max_position_embeddings": original}


WINDOW = {"sliding_window": 70}
LATE_WINDOWS = WINDOW | {"use_sliding_window": True, "max_window_layers": 2}
SOME_SLIDE = WINDOW | {"layer_types": ["full_attention"] + ["sliding_attention"] * 3}
BIASES = {"attention_bias": True, "mlp_bias": True}
STRETCHED = {"factor": 8.0, "original_max_position_embeddings": 64}
YARN = scaled("yarn", **STRETCHED)
LLAMA3 = scaled("llama3", low_freq_factor=1.0, high_freq_factor=4.0, **STRETCHED)
GROWING = scaled("yarn", llama_4_scaling_beta=0.3, mscale=1.0, mscale_all_dim=1.0, **STRETCHED)
CAPS = {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0}
MULTIPLIED = {"embedding_multiplier": 3.0, "residual_multiplier": 0.4, "logits_scaling": 2.0}
SIX_LAYERS = WINDOW | {"num_hidden_layers": 6, "query_pre_attn_scalar": 144}
GPT2 = {"n_embd": 128, "n_head": 2, "n_layer": 3, "n_positions": 512}
MIXTRAL = {"num_local_experts": 8, "num_experts_per_tok": 2}
MANY = {"num_experts": 40, "num_experts_per_tok": 8, "moe_intermediate_size": 48}
SHARED = MANY | {"shared_expert_intermediate_size": 64}
DELTA = heads(256, kv=1) | {"linear_num_key_heads": 2, "linear_num_value_heads": 4}
CONVOLVED = wide(64) | {"layer_types": ["conv", "conv", "full_attention", "conv"]}
GRANITE = wide(64) | MULTIPLIED | {"attention_multiplier": 0.2}
MAMBA = GRANITE | {
    "layer_types": ["mamba", "mamba", "attention", "mamba"],
    "position_embedding_type": "nope",
    "mamba_n_heads": 4,
    "mamba_d_state": 128,
    "shared_intermediate_size": 96,
}
GEMMA4 = WINDOW | {
    "head_dim": 256,
    "layer_types": ["sliding_attention", "full_attention"] * 2,
    "final_logit_softcapping": 3.0,
    "hidden_size_per_layer_input": 0,
    "vocab_size_per_layer_input": tiny.VOCAB_SIZE,
}
SMALL_GEMMA4 = {
    "hidden_size_per_layer_input": 32,
    "num_kv_shared_layers": 2,
    "use_double_wide_mlp": True,
}
LARGE_GEMMA4 = {"attention_k_eq_v": True, "num_global_key_value_heads": 1}
GEMMA4_EXPERTS = {
    "enable_moe_block": True,
    "num_experts": 40,
    "top_k_experts": 8,
    "moe_intermediate_size": 48,
}
GROUPED = {"n_routed_experts": 32, "num_experts_per_tok": 4, "moe_intermediate_size": 48}
GROUPED |= {"first_k_dense_replace": 1, "routed_scaling_factor": 1.5}
LATENT = GROUPED | {"num_attention_heads": 5, "num_key_value_heads": 5, "hidden_size": 160}
MILD_ROUTER = {"routed_scaling_factor": 0.7}  # At 2.5, turned ties alone reach the tests' bound.
DEEPSEEK_YARN = scaled("yarn", mscale=0.707, mscale_all_dim=0.707, **STRETCHED)
NEMOTRON = heads(128) | {"mamba_num_heads": 8, "n_groups": 2, "hybrid_override_pattern": "M-*M"}
NEMOTRON_EXPERTS = GROUPED | {"moe_shared_expert_intermediate_size": 96}
MUSE = WINDOW | {"qk_scale_factor": 1.3, "final_logit_softcapping": 0.5}
QWEN4 = DELTA | {"hc_lowrank": 32, "output_gate_type": "sigmoid", "partial_rotary_factor": 0.25}
QWEN4 |= {"indexer_n_heads": 12, "indexer_kv_heads": 1, "indexer_head_dim": 128}
QWEN4 |= {"indexer_budget": 192, "indexer_compress_ratio": 4}
NGRAMS = {"ple_layer_ids": [2], "ple_embed_dim": 160, "ngram_vocab_size_base": 500}
NGRAMS |= {"split_ngram_parts": 3, "eos_token_id": tiny.END}
GEMMA3N = WINDOW | {"layer_types": GEMMA4["layer_types"], "num_kv_shared_layers": 2}
GEMMA3N |= {"hidden_size_per_layer_input": 32, "vocab_size_per_layer_input": 400, "laurel_rank": 32}
GEMMA3N |= {
    "activation_sparsity_pattern": [0.6, 0.6, 0.0, 0.0],
    "intermediate_size": [88, 88, 120, 88],
}
VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "depth": 1}
VISION |= {"num_attention_heads": 1, "num_key_value_heads": 1, "num_heads": 1, "head_dim": 16}
PATCHES = {"mm_embed_dim": 16, "output_proj_dims": 16, "mm_posemb_size": 4}


def wrapped(family, options):
    return {"text_config": {"model_type": family} | tiny.SIZES | options, "vision_config": VISION}


# Each in the keys that its published config.json has.
MODELS = {
    "Llama 1 and 2": ("llama", heads(128, kv=4)),
    "Llama 3.1 and 3.3": ("llama", heads(128, kv=1) | LLAMA3 | {"rope_theta": 5e5}),
    "Llama 3.2": ("llama", heads(64) | LLAMA3 | {"tie_word_embeddings": True}),
    "Llama with biases": ("llama", heads(64) | BIASES | scaled("linear", factor=3.0)),
    "Llama with dynamic RoPE": ("llama", heads(64) | scaled("dynamic", factor=4.0)),
    "Mistral 0.1": ("mistral", heads(128) | WINDOW),
    "Mistral 0.3": ("mistral", heads(128) | {"sliding_window": None}),
    "Ministral": ("ministral", heads(128) | SOME_SLIDE),
    "Ministral 3": ("ministral3", heads(128) | GROWING),
    "Qwen2": ("qwen2", wide(64, 7) | LATE_WINDOWS | {"num_hidden_layers": 3}),
    "Qwen2.5 with YaRN": ("qwen2", wide(128) | YARN),
    "Qwen3": ("qwen3", heads(128) | LATE_WINDOWS),
    "SmolLM3": ("smollm3", wide(128) | WINDOW | {"use_sliding_window": True}),
    "Gemma 1": ("gemma", heads(256, kv=1) | {"hidden_act": "gelu"}),
    "Gemma 2": ("gemma2", heads(256) | WINDOW | CAPS | {"query_pre_attn_scalar": 144}),
    "Gemma 3": ("gemma3_text", heads(256, kv=1) | SIX_LAYERS | scaled("linear", factor=8.0)),
    "Phi-3": ("phi3", wide(96, kv=2) | WINDOW),
    "Phi-3 128k": ("phi3", wide(96, kv=2) | longrope(48, 128)),
    "Phi-4": ("phi3", wide(128) | {"rope_theta": 250000}),
    "Phi-4 mini": ("phi3", wide(128, 3) | longrope(48, 128) | {"partial_rotary_factor": 0.75}),
    "Granite": ("granite", wide(64) | BIASES | MULTIPLIED | {"attention_multiplier": 0.2}),
    "OLMo 2": ("olmo2", wide(128, kv=2)),
    "OLMo 3": ("olmo3", wide(128) | WINDOW | YARN),
    "GLM-4 9B": ("glm", heads(128)),
    "GLM-4-0414": ("glm4", heads(128, 6)),
    "GPT-2": ("gpt2", GPT2),
    "GPT-2 scaled by layer": ("gpt2", GPT2 | {"scale_attn_by_inverse_layer_idx": True}),
    "Mixtral": ("mixtral", wide(128) | MIXTRAL),
    "Qwen3-MoE": ("qwen3_moe", heads(128) | MANY | {"norm_topk_prob": True}),
    "Qwen3-MoE, partly dense": ("qwen3_moe", heads(128) | MANY | {"mlp_only_layers": [1]}),
    "Granite-MoE": ("granitemoe", GRANITE | {"num_local_experts": 32, "num_experts_per_tok": 8}),
    "gpt-oss": (
        "gpt_oss",
        heads(64, 8, 1)
        | WINDOW
        | {
            "num_local_experts": 32,
            "intermediate_size": 96,
            "swiglu_limit": 1.5,
            "num_hidden_layers": 2,
        },
    ),
    "Qwen3.5 text": ("qwen3_5_text", DELTA),
    "Qwen3.5-MoE text": ("qwen3_5_moe_text", DELTA | SHARED),
    "Qwen3-Next": ("qwen3_next", DELTA | SHARED),
    "LFM2": ("lfm2", CONVOLVED | {"block_ff_dim": 200, "block_multiple_of": 32, "conv_bias": True}),
    "LFM2-MoE": (
        "lfm2_moe",
        CONVOLVED | {"moe_intermediate_size": 64, "routed_scaling_factor": 1.5},
    ),
    "Granite-4-H": ("granitemoehybrid", MAMBA | {"num_local_experts": 0, "num_experts_per_tok": 0}),
    "Granite-4-H-MoE": (
        "granitemoehybrid",
        MAMBA | {"num_local_experts": 64, "num_experts_per_tok": 6},
    ),
    "LFM3": ("lfm3", heads(128) | WINDOW | {"num_hidden_layers": 5}),
    "Heads of 80": ("llama", heads(80, 3, 3) | {"hidden_size": 96}),
    "Heads of 48, a third turning": ("phi3", wide(48, 4, 2) | {"partial_rotary_factor": 1 / 3}),
    "GLM-4.5-Air": ("glm4_moe", heads(128, 12, 1) | GROUPED | {"attention_bias": True}),
    "GLM-4.6": ("glm4_moe", heads(128) | GROUPED | {"use_qk_norm": True}),
    "GLM-4.7-Flash": ("glm4_moe_lite", LATENT | {"q_lora_rank": 96}),
    "DeepSeek-V2-Lite": ("deepseek_v2", LATENT | DEEPSEEK_YARN | {"q_lora_rank": None}),
    "DeepSeek-V2": (
        "deepseek_v2",
        LATENT | {"topk_method": "group_limited_greedy", "n_group": 8, "topk_group": 3},
    ),
    "DeepSeek-V3": (
        "deepseek_v3",
        LATENT | DEEPSEEK_YARN | {"q_lora_rank": 96, "topk_group": 2} | MILD_ROUTER,
    ),
    "Nemotron-H": ("nemotron_h", NEMOTRON),
    "Nemotron Nano 2": ("nemotron_h", NEMOTRON | {"mamba_head_dim": 80}),
    "Nemotron 3 Nano": (
        "nemotron_h",
        NEMOTRON | NEMOTRON_EXPERTS | {"hybrid_override_pattern": "ME*E"},
    ),
    "Muse Glimmer": ("muse_glimmer", wrapped("muse_glimmer_text", heads(128, kv=1) | MUSE)),
    "Gemma 3n text": ("gemma3n_text", GEMMA3N),
    "Gemma 4 E2B text": ("gemma4_text", GEMMA4 | SMALL_GEMMA4),
    "Gemma 4 31B text": ("gemma4_text", GEMMA4 | LARGE_GEMMA4),
    "Gemma 4 26B-A4B": ("gemma4", wrapped("gemma4_text", GEMMA4 | LARGE_GEMMA4 | GEMMA4_EXPERTS)),
    "Gemma 4 12B text": ("gemma4_unified_text", GEMMA4 | LARGE_GEMMA4),
    "Gemma 4 12B": (
        "gemma4_unified",
        wrapped("gemma4_unified_text", GEMMA4 | LARGE_GEMMA4) | {"vision_config": PATCHES},
    ),
    "Gemma 3 4B": ("gemma3", wrapped("gemma3_text", heads(256) | SIX_LAYERS)),
    "Mistral Small 3.1": ("mistral3", wrapped("mistral", heads(128) | {"sliding_window": None})),
    "Idefics3": ("idefics3", wrapped("llama", heads(64))),
    "SmolVLM2": ("smolvlm", wrapped("llama", heads(64))),
    "Qwen3-VL": ("qwen3_vl", wrapped("qwen3_vl_text", heads(128))),
    "Qwen3-VL-MoE": ("qwen3_vl_moe", wrapped("qwen3_vl_moe_text", heads(128) | MANY)),
    "Qwen3.5": ("qwen3_5", wrapped("qwen3_5_text", DELTA) | {"tie_word_embeddings": True}),
    "Qwen4 text": ("qwen4_text", QWEN4),
    "Qwen4-MoE text": ("qwen4_moe_text", QWEN4 | SHARED | NGRAMS),
    "Qwen4": ("qwen4", wrapped("qwen4_text", QWEN4)),
    "Qwen4-MoE": ("qwen4_moe", wrapped("qwen4_moe_text", QWEN4 | SHARED | NGRAMS)),
    "Qwen3.8-Flash-Next": ("qwen4_exp", wrapped("qwen4_exp_text", QWEN4 | SHARED | NGRAMS)),
    "Qwen3.5-MoE": ("qwen3_5_moe", wrapped("qwen3_5_moe_text", DELTA | SHARED)),
}


def stated(name):
    family, options = MODELS[name]
    sizes = {"vocab_size": tiny.VOCAB_SIZE} if family == "gpt2" else tiny.SIZES
    sizes = {} if "text_config" in options else sizes
    return copied({"model_type": family} | sizes | options)


def copied(config):
    return json.loads(json.dumps(config))


def with_every_expert(config):
    """Then no near tie in a router can fall the other way."""
    text = config.get("text_config", config)
    count = text.get("num_local_experts") or text.get("num_experts") or 32
    if "n_routed_experts" in text:
        count, text["n_group"], text["topk_group"] = text["n_routed_experts"], 1, 1
    text["top_k_experts" if "top_k_experts" in text else "num_experts_per_tok"] = count
    return config


def has_experts(name):
    return "Experts(" in repr(describe(ModelConfig(stated(name))))


def save(folder, name, config=None, **saving):
    config = AutoConfig.for_model(**config or stated(name))
    return tiny.save_config(folder, config, even_spread=True, **saving)


def is_mostly_close(exact, ours):
    """For experts: where rounding turns a near tie, a token gets another one."""
    errors = np.std(ours - exact, axis=1) / exact.std()
    return np.median(errors) < 0.1 and np.quantile(errors, 0.95) < 0.5


def is_close(exact, ours):
    """Rounding to 8 bits comes to under half of each bound."""
    found = divergence(exact, ours)
    return found.mean() < 0.002 and found.max() < 0.05 and np.std(ours - exact) < 0.08 * exact.std()


def is_nearly_exact(exact, ours):
    """But for the few tokens at which a router or an indexer turns a near tie."""
    return np.quantile(np.std(ours - exact, axis=1), 0.9) < 0.01 * exact.std()
