"""Each family against transformers, on a tiny random model with the true size of head."""

import json

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from benchmarks.accuracy import TEXTS
from engines.errors import UnsupportedModelError
from engines.generation.sequence import Sequence
from engines.loading.sources import locate
from engines.models.config import ModelConfig
from engines.models.families import FAMILIES, describe
from engines.native.runner import NativeRunner
from engines.sampling_params import Sampling
from engines.types import GenerationRequest
from tests import tiny
from tests.engines.native.common import (
    NATIVE,
    TOKENS,
    divergence,
    each_model,
    logits_of,
    slow_unless,
)
from tests.engines.native.families import (
    MODELS,
    YARN,
    has_experts,
    is_close,
    is_mostly_close,
    is_nearly_exact,
    longrope,
    save,
    scaled,
    stated,
    with_every_expert,
)
from tests.runners import loaded, open_runner, reference_logits, together

pytestmark = pytest.mark.usefixtures("least_rounding")
QUICK = ["Llama 1 and 2", "GPT-2", "Granite-4-H", "Qwen4-MoE text"]
# For each, tensors to turn upside down, and keys to change.
OPERATIONS = {
    "Qwen4-MoE": [
        *("hc_norm", "weight_down", "weight_up", "block_inject", "index_qk_proj", "k_layernorm"),
        *("shard_1", "layer_multipliers", "ple.norm_query", "ple.norm_conv", "ple.conv1d"),
        *({"indexer_budget": 160}, {"output_gate_type": "silu"}),
    ],
    "Qwen4 text": [{"indexer_compress_ratio": 2}],
    "GLM-4.7-Flash": ["kv_b_proj", "kv_a_layernorm", "q_a_layernorm", {"rope_interleave": False}],
    "GLM-4.5-Air": ["correction_bias", {"norm_topk_prob": False}],
    "DeepSeek-V2-Lite": [YARN, {"routed_scaling_factor": 1.0}],
    "DeepSeek-V2": [{"topk_method": "greedy"}],
    "DeepSeek-V3": [{"topk_group": 3}],
    "Nemotron Nano 2": ["mixer.norm", "mixer.D", {"mlp_hidden_act": "silu"}],
    "Nemotron 3 Nano": ["experts.3.up_proj", "shared_experts.down"],
    "Muse Glimmer": [
        "self_attn.gate_proj",
        {"qk_scale_factor": 1.4},
        {"layer_rope_theta": [1] * 4},
    ],
    "LFM3": ["self_attn.gate_proj", "post_operator_norm"],
    "Gemma 3n text": [
        *("prediction_coefs", "correction_coefs", "modality_router", "output_scale", "linear_left"),
        *("altup_projections.1", "unembed_projections.2", "post_per_layer_input_norm"),
        {"activation_sparsity_pattern": [0.5, 0.5, 0.0, 0.0]},
    ],
    "Heads of 80": [],
    "Heads of 48, a third turning": [],
}


def each_of(*names):
    return pytest.mark.parametrize("name", [slow_unless(n in QUICK, n, name=n) for n in names])


def test_every_family_is_tested():
    texts = (options.get("text_config", {}).get("model_type") for _, options in MODELS.values())
    assert {*FAMILIES} - {family for family, _ in MODELS.values()} <= {*texts, "gemma3n"}


@pytest.mark.slow
def test_gemma_3n_is_its_text_model(tmp_path):
    """Wrapped by hand, since transformers needs timm to build its vision encoder."""
    save(tmp_path, "Gemma 3n text")
    alone, file = logits_of(open_runner(tmp_path, **NATIVE)), tmp_path / "model.safetensors"
    tensors = {
        k.replace("model.", "model.language_model.", 1): v for k, v in load_file(file).items()
    }
    for part in ("vision_tower", "audio_tower", "embed_vision", "embed_audio"):
        tensors[f"model.{part}.weight"] = np.zeros(4, np.float32)
    save_file(tensors, file)
    config = {"model_type": "gemma3n", "architectures": ["Gemma3nForConditionalGeneration"]}
    config["text_config"] = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert np.array_equal(alone, logits_of(open_runner(tmp_path, **NATIVE)))


@each_model(MODELS, lambda model: model[0].removesuffix("_text"), QUICK)
def test_every_position_is_close_to_transformers(tmp_path, name):
    model = save(tmp_path, name)
    runner = open_runner(tmp_path, dtype="auto", device="cpu", threads=2)
    assert type(runner) is NativeRunner
    # Gemma 3n's cut-off for activations makes as much of a rounding error as a router does.
    judge = is_mostly_close if has_experts(name) or "3n" in name else is_close
    assert judge(reference_logits(model, TOKENS), logits_of(runner))


@each_of("Mixtral", "gpt-oss", "Qwen3-Next", "LFM2-MoE", "Gemma 4 26B-A4B")
@pytest.mark.usefixtures("no_rounding")
def test_with_every_expert_chosen_no_position_is_off(tmp_path, name):
    model = save(tmp_path, name, with_every_expert(stated(name)))
    assert is_close(reference_logits(model, TOKENS), logits_of(open_runner(tmp_path, **NATIVE)))


@pytest.mark.parametrize("name", OPERATIONS)
@pytest.mark.usefixtures("no_rounding")
@pytest.mark.slow
def test_with_no_rounding_it_is_nearly_exact_and_any_wrong_operation_shows(tmp_path, name):
    def is_right():
        return is_nearly_exact(exact, logits_of(open_runner(tmp_path, **NATIVE)))

    exact, file = reference_logits(save(tmp_path, name), TOKENS), tmp_path / "model.safetensors"
    tensors, config = load_file(file), (tmp_path / "config.json").read_text()
    assert is_right()
    unseen = []
    for fault in OPERATIONS[name]:
        changed, wrong = json.loads(config), {}
        if isinstance(fault, dict):
            changed.get("text_config", changed).update(fault)
        else:
            wrong = {k: v[::-1].copy() for k, v in tensors.items() if fault in k}
            assert wrong
        (tmp_path / "config.json").write_text(json.dumps(changed))
        save_file(tensors | wrong, file)
        unseen += [fault] * bool(is_right())
    assert not unseen


@each_of(
    "Mixtral", "Qwen3.5-MoE", "Granite-MoE", "Gemma 3 4B", "Qwen4-MoE", "Nemotron 3 Nano", "LFM3"
)
def test_tensors_may_also_be_named_and_stacked_as_transformers_holds_them(tmp_path, name):
    save(tmp_path / "published", name)
    save(tmp_path / "held", name, save_original_format=False)
    published, held = (logits_of(open_runner(f, **NATIVE)) for f in sorted(tmp_path.iterdir()))
    np.testing.assert_array_equal(published, held)


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("Mixtral", ["moe.gate", "w3"]),
        ("gpt-oss", ["sinks", "router.weight", "gate_up_proj"]),
        ("Qwen3.5 text", ["A_log", "dt_bias", "in_proj_a", "in_proj_b", "in_proj_z", "conv1d"]),
        ("Qwen3.5 text", ["linear_attn.norm", "q_norm", "q_proj"]),
        ("Qwen3-Next", ["shared_expert_gate", "in_proj_ba", "mlp.gate"]),
        ("LFM2", ["conv.conv.weight", "q_layernorm", "operator_norm"]),
        ("LFM2-MoE", ["expert_bias"]),
        ("Granite-4-H", ["A_log", "dt_bias", "mamba.D", "mamba.norm", "conv1d.weight"]),
        ("Gemma 4 E2B text", ["layer_scalar", "per_layer_input_gate", "per_layer_projection_norm"]),
        ("Gemma 4 26B-A4B", ["router.scale", "per_expert_scale", "layernorm_1", "layernorm_2"]),
    ],
    ids=str,
)
@pytest.mark.slow
def test_each_gate_norm_and_decay_would_show_if_it_were_wrong(tmp_path, name, parts):
    exact, file = reference_logits(save(tmp_path, name), TOKENS), tmp_path / "model.safetensors"
    tensors, judge = load_file(file), is_mostly_close if has_experts(name) else is_close
    unseen = []
    for part in parts:
        wrong = {
            k: v[::-1].copy() if len(v) > 1 else v * 0 + 1 for k, v in tensors.items() if part in k
        }
        save_file(tensors | wrong, file)
        unseen += [part] * bool(judge(exact, logits_of(open_runner(tmp_path, **NATIVE))))
    assert not unseen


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
        ("Qwen3-MoE", {"norm_topk_prob": False}),
        ("Mixtral", {"num_experts_per_tok": 3}),
        ("gpt-oss", {"swiglu_limit": 7.0}),
        ("LFM2-MoE", {"routed_scaling_factor": 1.0}),
    ],
    ids=str,
)
@pytest.mark.slow
def test_a_small_slip_in_a_description_would_show(tmp_path, name, slip):
    exact = reference_logits(save(tmp_path, name), TOKENS)
    tiny.edit_json(tmp_path / "config.json", **slip)
    judge = is_mostly_close if has_experts(name) else is_close
    assert not judge(exact, logits_of(open_runner(tmp_path, **NATIVE)))


@pytest.mark.parametrize("name", MODELS)
def test_missing_and_older_keys_mean_what_they_do_to_transformers(name):
    config = stated(name)
    del config.get("text_config", config)[
        "vocab_size" if "n_embd" in config else "max_position_embeddings"
    ]
    filled_in = AutoConfig.for_model(**json.loads(json.dumps(config))).to_dict()
    assert describe(ModelConfig(config)) == describe(ModelConfig(filled_in))


@pytest.mark.parametrize(("stored", "shard"), [("bfloat16", "60KB"), ("float16", "1GB")])
def test_half_precision_files_and_shards(tmp_path, stored, shard):
    model = tiny.save_model(tmp_path, stored=stored, shard=shard, tie_word_embeddings=True)
    assert is_close(reference_logits(model, TOKENS), logits_of(open_runner(tmp_path, **NATIVE)))


@pytest.mark.parametrize("drafting", [False, True])
@pytest.mark.slow
@pytest.mark.emulated_too
def test_longrope_follows_each_texts_own_length(tmp_path, monkeypatch, drafting):
    """Replies cross the length of 128 in one batch, beside a long text with the same start."""
    model, rows, advance = save(tmp_path, "Phi-4 mini"), [], Sequence._advance

    def noted_advance(sequence, sample):
        rows.append((list(sequence.tokens), sample.logits.copy()))
        return advance(sequence, sample)

    monkeypatch.setattr(Sequence, "_advance", noted_advance)
    repeating = Sampling(logit_bias={70: 100})
    prompts = [(*TOKENS[:n], 70, 70) for n in (200, 118, 121)]
    asked = [GenerationRequest(prompt, repeating, 14, top_logprobs=0) for prompt in prompts]
    with loaded(tmp_path, **NATIVE, drafting=drafting) as ours:
        together([(ours, request) for request in asked])
    assert len(rows) == 3 * 14
    pairs = [(reference_logits(model, tokens)[-1], logits) for tokens, logits in rows]
    assert is_close(*np.stack(pairs, axis=1))


@pytest.mark.parametrize("engine", ["native", "onnx", "torch"])
@pytest.mark.slow
@pytest.mark.emulated_too
def test_yarn_as_qwen_documents_it_adds_context(tmp_path, engine):
    save(tmp_path, "Qwen3")
    yarn = {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 512}
    tiny.edit_json(tmp_path / "config.json", rope_scaling=yarn)
    assert open_runner(tmp_path, engine=engine, dtype="auto").context == 2048


@pytest.mark.slow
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
        ("GPT-2", {"activation_function": "relu"}, "function relu"),
        ("Phi-4", longrope(3, 128), "64 short and long factors"),
        ("Granite", {"partial_rotary_factor": 0.5}, "partial_rotary"),
        ("OLMo 3", scaled("spiral"), "type spiral"),
        ("OLMo 3", {"layer_types": ["full_attention"]}, "1 entries for 4 layers"),
        ("Granite-4-H", {"time_step_limit": [0, 1]}, "time_step_limit"),
        ("Qwen3.5", {"quantization_config": {"quant_method": "mxfp4"}}, "already quantised"),
        ("Mistral Small 3.1", {"text_config": {"model_type": "t5"}}, "text model of the type t5"),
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
