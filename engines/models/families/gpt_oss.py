"""gpt-oss: experts with biases, often stored in MXFP4; attention sinks; and short windows."""

from typing import Any

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from engines.models.description import Attention, ClampedSwiGLU, Experts, GatedMLP, Linear, Router
from engines.models.family import LlamaLike

_YARN = {
    "rope_type": "yarn",
    "factor": 32,
    "truncate": False,
    "original_max_position_embeddings": 4096,
}


class Config(LlamaLike):
    CLASSES = ("GptOssForCausalLM",)
    QUANTIZATIONS = ("mxfp4",)

    num_key_value_heads: PositiveInt | None = 8
    head_dim: PositiveInt | None = 64
    max_position_embeddings: PositiveInt = 131072
    rms_norm_eps: PositiveFloat = 1e-5
    rope_theta: PositiveFloat = 150000
    rope_parameters: dict[str, Any] | None = _YARN
    sliding_window: NonNegativeInt | None = 128
    attention_bias: bool = True
    num_local_experts: PositiveInt = 128
    num_experts_per_tok: PositiveInt = 4
    swiglu_alpha: PositiveFloat = 1.702
    swiglu_limit: PositiveFloat = 7
    quantization_config: dict[str, Any] | None = None

    def mixer(self, index: int) -> Attention:
        window = self.window(self.slides(index, by_default=index % 2 == 0))
        return self.attention(bias=self.attention_bias, window=window, sinks="self_attn.sinks")

    def feed_forward(self) -> Experts:
        size = self.intermediate_size
        is_mxfp4 = (self.quantization_config or {}).get("quant_method") == "mxfp4"

        def stacked(name: str, groups: int) -> Linear:
            return Linear(
                (),
                bias=True,
                transposed=not is_mxfp4,
                groups=(groups,),
                stacked=f"mlp.experts.{name}",
                is_mxfp4=is_mxfp4,
            )

        activation = ClampedSwiGLU(self.swiglu_alpha, self.swiglu_limit)
        return Experts(
            Router("mlp.router", self.num_local_experts, self.num_experts_per_tok, bias=True),
            GatedMLP(size, activation, stacked("gate_up_proj", size), stacked("down_proj", 1)),
        )
