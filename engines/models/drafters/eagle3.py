"""EAGLE-3: one Llama layer on three of the model's, with a head for only the common tokens."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pydantic import PositiveInt

from engines.errors import UnsupportedModelError
from engines.models import drafter as d
from engines.models.description import Activations, Block, Decoder, Head, Naming, Residual, linear
from engines.models.families import llama

_RENAMED = ((r"^model\.", ""), (r"^midlayer\.", "layers.0."))


class _Config(llama.Config):
    draft_vocab_size: PositiveInt | None = None
    target_hidden_size: PositiveInt | None = None
    eagle_aux_hidden_state_layer_ids: list[int] | None = None
    norm_before_residual: bool = False
    norm_before_fc: bool = False


def describe(stated: Mapping[str, Any], model: Decoder) -> d.Drafter:
    layer, vocab_size = stated.get("transformer_layer_config") or {}, model.head.vocab_size
    own = _Config.model_validate({"vocab_size": vocab_size, **stated, **layer})
    width, count = own.hidden_size, len(model.blocks)
    if (expected := own.target_hidden_size or width) != model.width:
        raise UnsupportedModelError.mismatch("hidden size", expected, model.width)
    if own.vocab_size != vocab_size:
        raise UnsupportedModelError.mismatch("vocabulary", own.vocab_size, vocab_size)
    layers = tuple(own.eagle_aux_hidden_state_layer_ids or (2, count // 2, count - 3))
    hidden, joined = (
        Activations(d.HIDDEN, len(layers) * model.width),
        Activations("joined", 2 * width),
    )
    embedding, features, previous, stream = (
        Activations(name, width) for name in (d.EMBEDDING, d.FEATURES, d.PREVIOUS, d.STREAM)
    )
    fused = d.Input(hidden, own.norm("input_norm") if own.norm_before_fc else None)
    token = d.Input(embedding, own.norm("layers.0.input_layernorm"))
    state = d.Input(previous, own.norm("layers.0.hidden_norm"))
    attention = replace(own.mixer(0), reads=joined, skips_first=True)
    outputs = own.draft_vocab_size
    return d.Drafter(
        "eagle3",
        width,
        layers,
        reading=(d.Projection(features, (fused,), linear("fc")),),
        entry=(
            d.Projection(joined, (token, state)),
            d.normalised(previous, state.norm if own.norm_before_residual else None, stream),
        ),
        blocks=(Block(Residual(None, attention), own.second_branch(0)),),
        exit=(d.normalised(stream, None, features), d.normalised(stream, own.norm("norm"))),
        naming=Naming("layers.{}.", unread=(r"^(t2d|d2t|embed_tokens\.)",), renamed=_RENAMED),
        head=Head(None, outputs, None) if outputs else None,
        tokens=d.TokenMap("d2t", outputs, True) if outputs and outputs != vocab_size else None,
        embedding=None if width == model.width else "embed_tokens",
    )
