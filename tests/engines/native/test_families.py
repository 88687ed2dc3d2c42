"""Each family against transformers, on a tiny random model with the true size of head."""

import json

import numpy as np
import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from benchmarks.accuracy import TEXTS
from engines.errors import UnsupportedModelError
from engines.files.sources import locate
from engines.generation.sequence import Sequence
from engines.models.config import ModelConfig
from engines.models.families import FAMILIES, describe
from engines.native.runner import NativeRunner
from engines.types import GenerationRequest, Sampling
from tests import tiny
from tests.engines.native.common import NATIVE, TOKENS, divergence, logits_of
from tests.runners import loaded, open_runner, reference_logits, together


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
}


def stated(name):
    family, options = MODELS[name]
    sizes = {"vocab_size": tiny.VOCAB_SIZE} if family == "gpt2" else tiny.SIZES
    return json.loads(json.dumps({"model_type": family} | sizes | options))


def save(folder, name):
    return tiny.save_config(folder, AutoConfig.for_model(**stated(name)), even_spread=True)


def is_close(exact, ours):
    """Rounding to 8 bits comes to about half of each bound."""
    found = divergence(exact, ours)
    return found.mean() < 0.003 and found.max() < 0.03 and np.std(ours - exact) < 0.08 * exact.std()


def test_every_family_is_tested():
    assert {family for family, _ in MODELS.values()} == set(FAMILIES)


@pytest.mark.parametrize("name", MODELS)
def test_every_position_is_close_to_transformers(tmp_path, name):
    model = save(tmp_path, name)
    runner = open_runner(tmp_path, dtype="auto", device="cpu", threads=2)
    assert type(runner) is NativeRunner
    assert is_close(reference_logits(model, TOKENS), logits_of(runner))


@pytest.mark.parametrize(
    ("name", "slip"),
    [
        ("Mistral 0.1", {"sliding_window": 69}),
        ("Gemma 2", {"attn_logit_softcapping": None}),
        ("Gemma 2", {"final_logit_softcapping": None}),
        ("Gemma 2", {"hidden_activation": "silu"}),
        ("Gemma 3", {"query_pre_attn_scalar": 256}),
        ("Gemma 3", {"rope_parameters": None}),
        ("Phi-4 mini", {"max_position_embeddings": 4096}),
        ("Granite", {"logits_scaling": 1.8}),
        ("Granite", {"residual_multiplier": 0.5}),
        ("OLMo 3", {"rope_parameters": None}),
        ("GPT-2", {"scale_attn_by_inverse_layer_idx": True}),
    ],
    ids=str,
)
def test_a_small_slip_in_a_description_would_show(tmp_path, name, slip):
    exact = reference_logits(save(tmp_path, name), TOKENS)
    tiny.edit_json(tmp_path / "config.json", **slip)
    assert not is_close(exact, logits_of(open_runner(tmp_path, **NATIVE)))


@pytest.mark.parametrize("name", MODELS)
def test_missing_and_older_keys_mean_what_they_do_to_transformers(name):
    config = stated(name)
    del config["vocab_size" if "n_embd" in config else "max_position_embeddings"]
    filled_in = AutoConfig.for_model(**json.loads(json.dumps(config))).to_dict()
    assert describe(ModelConfig(config)) == describe(ModelConfig(filled_in))


@pytest.mark.parametrize(("stored", "shard"), [("bfloat16", "60KB"), ("float16", "1GB")])
def test_half_precision_files_and_shards(tmp_path, stored, shard):
    model = tiny.save_model(tmp_path, stored=stored, shard=shard, tie_word_embeddings=True)
    assert is_close(reference_logits(model, TOKENS), logits_of(open_runner(tmp_path, **NATIVE)))


@pytest.mark.parametrize("drafting", [False, True])
def test_longrope_follows_each_texts_own_length(tmp_path, monkeypatch, drafting):
    """Replies cross the length of 128 in one batch, beside a long text with the same start."""
    model, rows, advance = save(tmp_path, "Phi-4 mini"), [], Sequence.advance

    def noted_advance(sequence, logits):
        rows.append((reference_logits(model, sequence.tokens)[-1], logits.copy()))
        return advance(sequence, logits)

    monkeypatch.setattr(Sequence, "advance", noted_advance)
    repeating = Sampling(logit_bias={70: 100})
    asked = [GenerationRequest((*TOKENS[:n], 70, 70), repeating, 14) for n in (200, 118, 121)]
    with loaded(tmp_path, **NATIVE, drafting=drafting) as ours:
        together([(ours, request) for request in asked])
    assert len(rows) == 3 * 14
    assert is_close(*np.stack(rows, axis=1))


@pytest.mark.parametrize("engine", ["native", "onnx", "torch"])
def test_yarn_as_qwen_documents_it_adds_context(tmp_path, engine):
    save(tmp_path, "Qwen3")
    yarn = {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 512}
    tiny.edit_json(tmp_path / "config.json", rope_scaling=yarn)
    assert open_runner(tmp_path, engine=engine, dtype="auto").context == 2048


def test_gpt2_on_its_trained_weights(cache_dir):
    runner = open_runner("openai-community/gpt2", **NATIVE, cache_dir=cache_dir)
    folder = locate("openai-community/gpt2").folder
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    tokens = AutoTokenizer.from_pretrained(folder).encode(json.loads(TEXTS.read_bytes())["prose"])
    assert divergence(reference_logits(model, tokens), logits_of(runner, tokens)).mean() < 0.01


@pytest.mark.parametrize(
    ("name", "changes", "words"),
    [
        ("Gemma 2", {"hidden_activation": "relu"}, "hidden_activation relu"),
        ("GPT-2", {"activation_function": "gelu"}, "function gelu"),
        ("Phi-4", longrope(3, 128), "64 short and long factors"),
        ("Granite", {"partial_rotary_factor": 0.5}, "partial_rotary"),
        ("OLMo 3", scaled("spiral"), "type spiral"),
        ("OLMo 3", {"layer_types": ["full_attention"]}, "1 entries for 4 layers"),
        ("Gemma 3", {"sliding_window": -1}, "sliding_window in its config.json"),
    ],
)
def test_what_would_be_described_wrongly_is_refused_by_name(name, changes, words):
    with pytest.raises(UnsupportedModelError, match=words):
        describe(ModelConfig(stated(name) | changes))


@pytest.mark.parametrize("kind", ["su", "yarn"])
def test_phi3_has_older_names_for_longrope(kind):
    config = stated("Phi-3 128k")
    older = {key: value for key, value in config["rope_scaling"].items() if key != "rope_type"}
    renamed = config | {"rope_scaling": older | {"type": kind}}
    assert describe(ModelConfig(renamed)) == describe(ModelConfig(config))


def test_a_window_of_0_is_none():
    config = stated("Mistral 0.3")
    assert describe(ModelConfig(config | {"sliding_window": 0})) == describe(ModelConfig(config))
