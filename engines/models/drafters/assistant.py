"""Gemma 4's assistant: a narrow Gemma 4 that attends to the model's own keys and values.

Its clusters of tokens only narrow down its head, and are not read.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pydantic import BaseModel, PositiveInt

from engines.errors import UnsupportedModelError
from engines.models import drafter as d
from engines.models.description import Activations, Attention, Decoder, Head, Naming, linear
from engines.models.families import gemma4_text


class _Config(BaseModel):
    backbone_hidden_size: PositiveInt = 1536
    text_config: dict[str, Any]


def describe(stated: Mapping[str, Any], model: Decoder) -> d.Drafter:
    outer = _Config.model_validate(stated)
    if outer.backbone_hidden_size != model.width:
        raise UnsupportedModelError.mismatch("hidden size", outer.backbone_hidden_size, model.width)
    own = gemma4_text.Config.model_validate(outer.text_config | {"hidden_size_per_layer_input": 0})
    own.num_kv_shared_layers = own.num_hidden_layers
    if own.vocab_size != model.head.vocab_size:
        raise UnsupportedModelError.mismatch("vocabulary", own.vocab_size, model.head.vocab_size)
    embedding, features, previous = (
        Activations(name, model.width) for name in (d.EMBEDDING, d.FEATURES, d.PREVIOUS)
    )
    stream, inputs = Activations(d.STREAM, own.hidden_size), (d.Input(embedding), d.Input(previous))
    drafter = d.Drafter(
        "assistant",
        own.hidden_size,
        layers=(),
        reading=(),
        entry=(d.Projection(stream, inputs, linear("pre_projection")),),
        blocks=own.describe().blocks,
        exit=(
            d.normalised(stream, own.norm("norm")),
            d.Projection(features, (d.Input(stream),), linear("post_projection")),
        ),
        naming=Naming(
            "layers.{}.",
            unread=(r"^(masked_embedding|embed_tokens)\.",),
            renamed=((r"^model\.", ""),),
        ),
        head=Head(None, own.vocab_size, "embed_tokens"),
    )
    mixers = (block.mixer.body for block in model.blocks)
    lent = {_keys_of(mixer) for mixer in mixers if isinstance(mixer, Attention)}
    if not lent.issuperset(map(_keys_of, drafter.attentions)):
        raise UnsupportedModelError(
            "its heads or windows are not the model's. Name the assistant of this Gemma 4"
        )
    return drafter


def _keys_of(attention: Attention) -> object:
    return attention.window, replace(attention.heads, count=0)
