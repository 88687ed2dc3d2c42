"""GPT-2: learned positions, LayerNorm, a plain MLP, and matrices stored the other way round."""

from functools import partial

from pydantic import PositiveFloat, PositiveInt

from engines.models.description import (
    MLP,
    Attention,
    Block,
    Decoder,
    Embedding,
    Head,
    Heads,
    LayerNorm,
    Naming,
    Residual,
    linear,
)
from engines.models.family import Family, activation_named

_conv1d = partial(linear, bias=True, transposed=True)


class Config(Family):
    CLASSES = ("GPT2LMHeadModel",)

    vocab_size: PositiveInt = 50257
    n_embd: PositiveInt = 768
    n_layer: PositiveInt = 12
    n_head: PositiveInt = 12
    n_positions: PositiveInt = 1024
    n_inner: PositiveInt | None = None
    activation_function: str = "gelu_new"
    layer_norm_epsilon: PositiveFloat = 1e-5
    tie_word_embeddings: bool = True
    scale_attn_weights: bool = True
    scale_attn_by_inverse_layer_idx: bool = False

    def describe(self) -> Decoder:
        embedding = Embedding("transformer.wte", positions="transformer.wpe")
        tied_to = embedding.name if self.tie_word_embeddings else None
        return Decoder(
            self.n_embd,
            self.n_positions,
            embedding,
            tuple(map(self.block, range(self.n_layer))),
            Head(self.norm("transformer.ln_f"), self.vocab_size, tied_to),
            Naming("transformer.h.{}.", "transformer.", (r"\.attn\.(masked_)?bias$",)),
        )

    def block(self, index: int) -> Block:
        heads = Heads(self.n_head, self.n_head, self.n_embd // self.n_head)
        scale = heads.dim**-0.5 if self.scale_attn_weights else 1
        if self.scale_attn_by_inverse_layer_idx:
            scale /= index + 1
        qkv, output = _conv1d("attn.c_attn"), _conv1d("attn.c_proj")
        mlp = MLP(
            self.n_inner or 4 * self.n_embd,
            activation_named("activation_function", self.activation_function),
            _conv1d("mlp.c_fc"),
            _conv1d("mlp.c_proj"),
        )
        return Block(
            Residual(self.norm("ln_1"), Attention(heads, qkv, output, rope=None, scale=scale)),
            Residual(self.norm("ln_2"), mlp),
        )

    def norm(self, name: str) -> LayerNorm:
        return LayerNorm(name, self.layer_norm_epsilon)
