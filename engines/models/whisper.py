"""Whisper in every size, with turbo and the distilled ones, which only have fewer layers."""

from functools import partial
from typing import Literal

from pydantic import BaseModel, PositiveInt, ValidationError

from engines.errors import UnsupportedModelError
from engines.models.config import ModelConfig
from engines.models.description import (
    MLP,
    Attention,
    Block,
    CrossAttention,
    Decoder,
    Embedding,
    Head,
    Heads,
    LayerNorm,
    Linear,
    Naming,
    Residual,
    linear,
)
from engines.models.encoder import AudioEncoder, Recognizer, Subsampling, Table
from engines.models.family import activation_named

_norm = partial(LayerNorm, epsilon=1e-5)
_biased = partial(linear, bias=True)


def _projections(module: str, parts: str) -> Linear:
    names = tuple(f"{module}.{part}_proj" for part in parts)
    return Linear(names, bias=True, unbiased=("k_proj",))


class Config(BaseModel, defer_build=True):
    vocab_size: PositiveInt = 51865
    num_mel_bins: PositiveInt = 80
    d_model: PositiveInt = 384
    encoder_layers: PositiveInt = 4
    encoder_attention_heads: PositiveInt = 6
    encoder_ffn_dim: PositiveInt = 1536
    decoder_layers: PositiveInt = 4
    decoder_attention_heads: PositiveInt = 6
    decoder_ffn_dim: PositiveInt = 1536
    max_source_positions: Literal[1500] = 1500
    max_target_positions: PositiveInt = 448
    activation_function: str = "gelu"
    tie_word_embeddings: bool = True

    def encoder(self) -> AudioEncoder:
        heads = self._heads(self.encoder_attention_heads)
        block = Block(self._attention(heads, "its text"), self._mlp(self.encoder_ffn_dim))
        subsampling = Subsampling(
            ("model.encoder.conv1", "model.encoder.conv2"),
            self.num_mel_bins,
            Table("model.encoder.embed_positions", self.max_source_positions),
        )
        return AudioEncoder(
            self.d_model,
            subsampling,
            (block,) * self.encoder_layers,
            _norm("model.encoder.layer_norm"),
            Naming("model.encoder.layers.{}.", "model.", (r"^(model\.)?decoder\.", "^proj_out")),
        )

    def decoder(self) -> Decoder:
        heads = self._heads(self.decoder_attention_heads)
        cross = CrossAttention(
            heads,
            _projections("encoder_attn", "q"),
            _projections("encoder_attn", "kv"),
            _biased("encoder_attn.out_proj"),
            self.max_source_positions,
        )
        block = Block(
            self._attention(heads, "nothing"),
            self._mlp(self.decoder_ffn_dim),
            cross_attention=Residual(_norm("encoder_attn_layer_norm"), cross),
        )
        words = Embedding("model.decoder.embed_tokens", positions="model.decoder.embed_positions")
        tied_to = words.name if self.tie_word_embeddings else None
        return Decoder(
            self.d_model,
            self.max_target_positions,
            words,
            (block,) * self.decoder_layers,
            Head(_norm("model.decoder.layer_norm"), self.vocab_size, tied_to, linear("proj_out")),
            Naming("model.decoder.layers.{}.", "model.", (r"^(model\.)?encoder\.",)),
        )

    def _heads(self, count: int) -> Heads:
        return Heads(count, count, self.d_model // count)

    def _attention(self, heads: Heads, sees_ahead: Literal["nothing", "its text"]) -> Residual:
        qkv, output = _projections("self_attn", "qkv"), _biased("self_attn.out_proj")
        attention = Attention(heads, qkv, output, rope=None, sees_ahead=sees_ahead)
        return Residual(_norm("self_attn_layer_norm"), attention)

    def _mlp(self, size: int) -> Residual:
        activation = activation_named("activation_function", self.activation_function)
        mlp = MLP(size, activation, _biased("fc1"), _biased("fc2"))
        return Residual(_norm("final_layer_norm"), mlp)


def describe_whisper(config: ModelConfig) -> Recognizer:
    if config.quantization:
        raise UnsupportedModelError(f"its weights are already quantised ({config.quantization})")
    if others := set(config.classes) - {"WhisperForConditionalGeneration", "WhisperModel"}:
        raise UnsupportedModelError.feature(f"the class {', '.join(sorted(others))}")
    try:
        own = Config.model_validate(config.stated)
    except ValidationError as error:
        raise UnsupportedModelError.in_file("config.json", error) from error
    return Recognizer(own.encoder(), own.decoder())
