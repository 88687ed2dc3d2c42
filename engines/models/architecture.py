"""What config.json says that a model computes, or why our engines would get it wrong.

transformers' own config classes are no help here, since importing one imports torch.
"""

from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, PositiveFloat, PositiveInt, ValidationError

from engines.errors import LoadError, UnsupportedModelError
from engines.models.rope import SLOWED_SHARE, Rope

# Each family's class, and what it assumes where config.json is silent.
_FAMILIES: dict[str, tuple[str, dict[str, Any]]] = {
    "llama": ("LlamaForCausalLM", {"max_position_embeddings": 2048}),
    "mistral": (
        "MistralForCausalLM",
        {"max_position_embeddings": 131072, "num_key_value_heads": 8, "sliding_window": 4096},
    ),
    "qwen2": ("Qwen2ForCausalLM", {"num_key_value_heads": 32, "sliding_window": 4096}),
    "qwen3": (
        "Qwen3ForCausalLM",
        {"num_key_value_heads": 32, "sliding_window": 4096, "head_dim": 128},
    ),
    "smollm3": (
        "SmolLM3ForCausalLM",
        {"num_key_value_heads": 4, "rope_theta": 2e6, "tie_word_embeddings": True},
    ),
}


class _Config(BaseModel):
    model_type: str
    architectures: list[str] | None = None
    vocab_size: PositiveInt
    hidden_size: PositiveInt
    intermediate_size: PositiveInt
    num_hidden_layers: PositiveInt
    num_attention_heads: PositiveInt
    num_key_value_heads: PositiveInt | None = None
    head_dim: PositiveInt | None = None
    max_position_embeddings: PositiveInt = 32768
    original_max_position_embeddings: PositiveInt | None = None
    hidden_act: str = "silu"
    rms_norm_eps: PositiveFloat = 1e-6
    tie_word_embeddings: bool = False
    attention_bias: bool = False
    mlp_bias: bool = False
    is_causal: bool = True
    quantization_config: dict[str, Any] | None = None
    rope_theta: PositiveFloat = 10000
    rope_scaling: dict[str, Any] | None = None
    rope_parameters: dict[str, Any] | None = None
    rope_interleaved: bool = False
    partial_rotary_factor: float | None = None
    no_rope_layers: list[int] | None = None
    no_rope_layer_interval: PositiveInt = 4
    sliding_window: PositiveInt | None = None
    use_sliding_window: bool = False
    max_window_layers: int = 28
    layer_types: list[str] | None = None


@dataclass(frozen=True)
class Layer:
    rotary: bool
    window: int | None


@dataclass(frozen=True)
class Architecture:
    vocab_size: int
    hidden_size: int
    mlp_size: int
    heads: int
    kv_heads: int
    head_dim: int
    layers: tuple[Layer, ...]
    context: int
    norm_epsilon: float
    rope: Rope
    tied_head: bool
    qk_norm: bool
    qkv_bias: bool
    output_bias: bool
    mlp_bias: bool


def read_architecture(config_json: dict[str, Any]) -> Architecture:
    family = str(config_json.get("model_type"))
    if family not in _FAMILIES:
        raise UnsupportedModelError(
            f"its architecture, {family}, is none of {', '.join(_FAMILIES)}"
        )
    try:
        config = _Config.model_validate(_FAMILIES[family][1] | config_json)
        rope = _rope(config)
    except ValidationError as error:
        raise LoadError.in_file("config.json", error) from error
    architecture = Architecture(
        vocab_size=config.vocab_size,
        hidden_size=config.hidden_size,
        mlp_size=config.intermediate_size,
        heads=config.num_attention_heads,
        kv_heads=config.num_key_value_heads or config.num_attention_heads,
        head_dim=config.head_dim or config.hidden_size // config.num_attention_heads,
        layers=tuple(_layer(config, index) for index in range(config.num_hidden_layers)),
        context=config.max_position_embeddings,
        norm_epsilon=config.rms_norm_eps,
        rope=rope,
        tied_head=config.tie_word_embeddings,
        qk_norm=family == "qwen3",
        qkv_bias=family == "qwen2" or (config.attention_bias and family != "mistral"),
        output_bias=config.attention_bias and family not in ("qwen2", "mistral"),
        mlp_bias=config.mlp_bias and family in ("llama", "smollm3"),
    )
    _refuse_what_would_be_wrong(config, architecture)
    return architecture


def _rope(config: _Config) -> Rope:
    stated = config.rope_scaling or config.rope_parameters or {}
    if any(isinstance(value, dict) for value in stated.values()):
        raise UnsupportedModelError("rope_parameters that differ by layer are not supported")
    parameters = {
        "rope_theta": config.rope_theta,
        "partial_rotary_factor": config.partial_rotary_factor or 1,
        "original_max_position_embeddings": config.max_position_embeddings,
    } | {key: value for key, value in stated.items() if value is not None}
    if config.original_max_position_embeddings:
        parameters["original_max_position_embeddings"] = config.original_max_position_embeddings
    stretch = config.max_position_embeddings / parameters["original_max_position_embeddings"]
    return Rope.model_validate({"factor": stretch} | parameters)


def _layer(config: _Config, index: int) -> Layer:
    family, rotary = config.model_type, True
    if family == "smollm3":
        by_interval = (index + 1) % config.no_rope_layer_interval
        rotary = bool(config.no_rope_layers[index] if config.no_rope_layers else by_interval)
    if config.layer_types:
        sliding = config.layer_types[index] == "sliding_attention"
    elif family == "smollm3":
        sliding = not rotary
    else:
        sliding = family == "mistral" or index >= config.max_window_layers
    enabled = family == "mistral" or (family != "llama" and config.use_sliding_window)
    return Layer(rotary, config.sliding_window if sliding and enabled else None)


def _refuse_what_would_be_wrong(config: _Config, model: Architecture) -> None:
    if config.quantization_config:
        method = config.quantization_config.get("quant_method", "quantization_config")
        raise UnsupportedModelError(f"its weights are already quantised ({method})")
    classes = set(config.architectures or ()) - {_FAMILIES[config.model_type][0]}
    layer_types = set(config.layer_types or ()) - {"full_attention", "sliding_attention"}
    unsupported = {
        f"the class {', '.join(sorted(classes))}": bool(classes),
        f"the layer type {', '.join(sorted(layer_types))}": bool(layer_types),
        f"hidden_act {config.hidden_act}": config.hidden_act not in ("silu", "swish"),
        f"RoPE scaling of type {model.rope.rope_type}": model.rope.rope_type not in SLOWED_SHARE,
        "partial_rotary_factor": model.rope.partial_rotary_factor != 1,
        "rope_interleaved": config.rope_interleaved,
        "is_causal false": not config.is_causal,
        f"head_dim {model.head_dim} (no multiple of 16)": model.head_dim % 16 != 0,
        "num_key_value_heads that do not divide the heads": model.heads % model.kv_heads != 0,
    }
    for feature, present in unsupported.items():
        if present:
            raise UnsupportedModelError(f"it uses {feature}, which this engine cannot compute")
