"""BERT and its near relatives: learned positions, and a norm after each sum."""

from dataclasses import replace
from typing import Literal

from pydantic import BaseModel, NonNegativeInt, PositiveFloat, PositiveInt

from engines.models.description import (
    MLP,
    Attention,
    Block,
    DistanceBias,
    Heads,
    LayerNorm,
    Naming,
    Residual,
    linear,
)
from engines.models.encoder import Classifier, Table, TextEncoder
from engines.models.family import activation_named

_RENAMED = (
    (r"^(bert|roberta|mpnet)\.", ""),
    (r"LayerNorm\.gamma$", "LayerNorm.weight"),
    (r"LayerNorm\.beta$", "LayerNorm.bias"),
)
_UNREAD = (r"^(pooler|cls|lm_head|classifier)\.", r"\.(position|token_type)_ids$")


class Bert(BaseModel, defer_build=True):
    vocab_size: PositiveInt = 30522
    hidden_size: PositiveInt = 768
    intermediate_size: PositiveInt = 3072
    num_hidden_layers: PositiveInt = 12
    num_attention_heads: PositiveInt = 12
    max_position_embeddings: PositiveInt = 512
    type_vocab_size: PositiveInt = 2
    hidden_act: str = "gelu"
    layer_norm_eps: PositiveFloat = 1e-12
    position_embedding_type: Literal["absolute"] | None = "absolute"
    is_decoder: Literal[False] = False

    def encoder(self, *, scores: bool) -> TextEncoder:
        up, down = (linear(f"{part}.dense", bias=True) for part in ("intermediate", "output"))
        mlp = MLP(self.intermediate_size, activation_named("hidden_act", self.hidden_act), up, down)
        block = Block(self.mixer(), Residual(None, mlp, sum_norm=self.norm("output")))
        return TextEncoder(
            self.hidden_size,
            self.max_position_embeddings,
            Table("embeddings.word_embeddings", self.vocab_size),
            (block,) * self.num_hidden_layers,
            Naming("encoder.layer.{}.", unread=_UNREAD, renamed=_RENAMED),
            positions=Table("embeddings.position_embeddings", self.max_position_embeddings),
            segments=Table("embeddings.token_type_embeddings", self.type_vocab_size),
            first_norm=self.norm("embeddings"),
            classifier=self.classifier() if scores else None,
        )

    def mixer(self) -> Residual:
        names = (f"attention.self.{part}" for part in ("query", "key", "value"))
        attention = self.attention(*names, output="attention.output.dense")
        return Residual(None, attention, sum_norm=self.norm("attention.output"))

    def attention(self, *qkv: str, output: str) -> Attention:
        count = self.num_attention_heads
        heads = Heads(count, count, self.hidden_size // count)
        projections = linear(*qkv, bias=True), linear(output, bias=True)
        return Attention(heads, *projections, rope=None, sees_ahead="its text")

    def classifier(self) -> Classifier:
        return Classifier(linear("pooler.dense", bias=True), "tanh", "classifier")

    def norm(self, module: str) -> LayerNorm:
        return LayerNorm(f"{module}.LayerNorm", self.layer_norm_eps)


class Roberta(Bert):
    """XLM-RoBERTa too."""

    pad_token_id: NonNegativeInt = 1

    def encoder(self, *, scores: bool) -> TextEncoder:
        context = self.max_position_embeddings - self.pad_token_id - 1
        encoder = super().encoder(scores=scores)
        return replace(encoder, context=context, padding_id=self.pad_token_id)

    def classifier(self) -> Classifier:
        return Classifier(linear("classifier.dense", bias=True), "tanh", "classifier.out_proj")


class MPNet(Roberta):
    """A RoBERTa with no segments, and a bias by distance."""

    vocab_size: PositiveInt = 30527
    pad_token_id: Literal[1] = 1
    relative_attention_num_buckets: Literal[32] = 32

    def encoder(self, *, scores: bool) -> TextEncoder:
        return replace(super().encoder(scores=scores), segments=None)

    def mixer(self) -> Residual:
        attention = self.attention(
            *(f"attention.attn.{p}" for p in "qkv"), output="attention.attn.o"
        )
        bias = DistanceBias(
            "encoder.relative_attention_bias",
            self.relative_attention_num_buckets,
            farthest=128,
            context=self.max_position_embeddings,
        )
        return Residual(
            None, replace(attention, distance_bias=bias), sum_norm=self.norm("attention")
        )
