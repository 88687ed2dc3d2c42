"""ModernBERT: RoPE, a gated MLP, and a window each way in two layers of three."""

from typing import Literal

from pydantic import PositiveFloat, PositiveInt

from engines.models.description import (
    Attention,
    Block,
    GatedMLP,
    LayerNorm,
    Naming,
    Residual,
    linear,
)
from engines.models.encoder import Classifier, Table, TextEncoder
from engines.models.family import LlamaLike, activation_named

_NAMING = Naming(
    "layers.{}.", unread=(r"^(head|decoder|classifier)\.",), renamed=((r"^model\.", ""),)
)


class ModernBert(LlamaLike):
    max_position_embeddings: PositiveInt = 8192
    hidden_activation: str = "gelu"
    norm_eps: PositiveFloat = 1e-5
    norm_bias: bool = False
    attention_bias: bool = False
    mlp_bias: bool = False
    local_attention: PositiveInt = 128
    global_attn_every_n_layers: PositiveInt = 3
    global_rope_theta: PositiveFloat = 160000
    local_rope_theta: PositiveFloat | None = 10000
    classifier_pooling: Literal["cls", "mean"] = "cls"
    classifier_activation: Literal["gelu"] = "gelu"
    classifier_bias: bool = False

    def encoder(self, *, scores: bool) -> TextEncoder:
        dense, norm = linear("head.dense", bias=self.classifier_bias), self._norm("head.norm")
        head = Classifier(dense, "gelu", "classifier", norm, self.classifier_pooling)
        return TextEncoder(
            self.hidden_size,
            self.max_position_embeddings,
            Table("embeddings.tok_embeddings", self.vocab_size),
            tuple(map(self.block, range(self.num_hidden_layers))),
            _NAMING,
            first_norm=self._norm("embeddings.norm"),
            last_norm=self._norm("final_norm"),
            classifier=head if scores else None,
        )

    def block(self, index: int) -> Block:
        activation = activation_named("hidden_activation", self.hidden_activation)
        up, down = (linear(f"mlp.{name}", bias=self.mlp_bias) for name in ("Wi", "Wo"))
        return Block(
            Residual(self._norm("attn_norm") if index else None, self.mixer(index)),
            Residual(
                self._norm("mlp_norm"), GatedMLP(self.intermediate_size, activation, up, down)
            ),
        )

    def mixer(self, index: int) -> Attention:
        slides = self.slides(index, by_default=index % self.global_attn_every_n_layers != 0)
        theta = (slides and self.local_rope_theta) or self.global_rope_theta
        return self.attention(
            qkv=linear("attn.Wqkv", bias=self.attention_bias),
            output=linear("attn.Wo", bias=self.attention_bias),
            rope=self.rope_by_layer(slides, theta),
            window=self.local_attention // 2 + 1 if slides else None,
            sees_ahead="its text",
        )

    def _norm(self, name: str) -> LayerNorm:
        return LayerNorm(name, self.norm_eps, self.norm_bias)
